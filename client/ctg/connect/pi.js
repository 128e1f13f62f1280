// Written by `ctg connect pi`; `ctg connect pi --remove` takes it away. It passes pi's events to `ctg hook`.
import { spawn } from "node:child_process";

const [program, ...ctg] = CTG_COMMAND;

function hook(name, ctx, fields = {}) {
  const payload = {
    hook_event_name: name,
    session_id: ctx.sessionManager.getSessionId(),
    transcript_path: ctx.sessionManager.getSessionFile(),
    cwd: ctx.cwd,
    ...fields,
  };
  return new Promise((resolve) => {
    const child = spawn(program, [...ctg, "hook", "--agent", "pi"], { cwd: "/", timeout: 60_000 });
    const streams = { stdout: "", stderr: "" };
    for (const stream of ["stdout", "stderr"]) child[stream].on("data", (data) => (streams[stream] += data));
    child.stdin.on("error", () => {}).end(JSON.stringify(payload));
    child.on("error", (error) => resolve({ failure: `ctg hook: ${error.message}` }));
    child.on("close", (status) => {
      try {
        if (status !== 0) throw new Error(streams.stderr || `it ended with the status ${status}`);
        const said = JSON.parse(streams.stdout || "{}");
        resolve({ ...said, ...said.hookSpecificOutput });
      } catch (error) {
        resolve({ failure: `ctg hook: ${error.message}` });
      }
    });
  });
}

const message = (content) => ({ customType: "ctg", content, display: true });
const call = (event) => ({ tool_name: event.toolName, tool_use_id: event.toolCallId, tool_input: event.input });

export default function (pi) {
  if (process.env.CTG_WORKER) return;
  pi.registerMcpServer("ctg", { command: program, args: [...ctg, "mcp"], exposure: "direct" });
  // By call: what was said before it, which pi can show only with its result.
  const admitted = new Map();

  for (const name of ["session_start", "session_compact"]) {
    pi.on(name, async (_, ctx) => {
      const { additionalContext } = await hook("SessionStart", ctx);
      if (additionalContext) pi.sendMessage(message(additionalContext));
    });
  }
  pi.on("before_agent_start", async (_, ctx) => {
    const { additionalContext } = await hook("UserPromptSubmit", ctx);
    return additionalContext ? { message: message(additionalContext) } : undefined;
  });
  pi.on("tool_call", async (event, ctx) => {
    const said = await hook("PreToolUse", ctx, call(event));
    const reason = said.failure ?? said.permissionDecisionReason;
    if (reason) return { block: true, reason };
    admitted.set(event.toolCallId, said.additionalContext);
  });
  pi.on("tool_result", async (event, ctx) => {
    const said = [admitted.get(event.toolCallId), (await hook("PostToolUse", ctx, call(event))).additionalContext];
    admitted.delete(event.toolCallId);
    const notes = said.filter(Boolean).map((text) => ({ type: "text", text }));
    return notes.length ? { content: [...event.content, ...notes] } : undefined;
  });
  // Another extension may have blocked a call that was admitted here.
  pi.on("tool_execution_end", async (event, ctx) => {
    if (admitted.delete(event.toolCallId)) await hook("PostToolBatch", ctx, { tool_calls: [call(event)] });
  });
  pi.on("ui_prompt_start", (_, ctx) => void hook("PermissionRequest", ctx));
  pi.on("ui_prompt_end", (_, ctx) => void hook(ctx.isIdle() ? "Interrupt" : "PostToolBatch", ctx));
  pi.on("agent_end", async (event, ctx) => {
    const finished = event.messages.findLast((entry) => entry.role === "assistant")?.stopReason === "stop";
    const { reason } = await hook(finished ? "Stop" : "Interrupt", ctx);
    if (reason) pi.sendUserMessage(reason, { deliverAs: "followUp" });
  });
  pi.on("session_shutdown", async (_, ctx) => void (await hook("SessionEnd", ctx)));
}
