"""The user's terminal, for tests: a real pty, with an emulator to read it."""

import contextlib
import os
import select
import subprocess
import termios

from ctgd.keeper.command import set_size
from ctgd.panes.emulator import Emulator
from support.world import CTG, until


class UserTerminal:
    def __init__(self, world, *arguments, columns=80, rows=24):
        self.master, self.slave = os.openpty()
        set_size(self.slave, columns, rows)
        self.modes_before = termios.tcgetattr(self.slave)
        self.received = b""
        self.emulator = Emulator(columns, rows, self.type)
        self.process = subprocess.Popen(
            ["setsid", "--ctty", CTG, *arguments],
            cwd=world.repo,
            env=world.env,
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()
        os.close(self.master)
        os.close(self.slave)

    def type(self, keys):
        os.write(self.master, keys)

    def resize(self, columns, rows):
        self.emulator.resize(columns, rows)
        set_size(self.slave, columns, rows)

    def screen(self):
        with contextlib.suppress(OSError):
            while select.select([self.master], [], [], 0)[0]:
                data = os.read(self.master, 65536)
                self.received += data
                self.emulator.feed(data)
        return self.emulator.text()

    def shows(self, text):
        try:
            until(lambda: text in self.screen())
        except AssertionError:
            raise AssertionError(f"{text!r} is not on the screen:\n{self.screen()}") from None

    def is_raw(self):
        self.screen()
        return not termios.tcgetattr(self.slave)[3] & termios.ICANON

    def exit_status(self):
        until(lambda: (self.screen(), self.process.poll())[1] is not None, "ctg to exit")
        self.screen()
        return self.process.returncode

    def is_restored(self):
        return termios.tcgetattr(self.slave) == self.modes_before
