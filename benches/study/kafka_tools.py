"""Kafka's own benchmarks, each in one JVM for all its runs, so that they run compiled."""

from pathlib import Path

from .kafka import SCRIPT, Broker
from .process import Child, Command, wait_for

END = "end of the run\n"


class Tool(Child):
    def __init__(self, name: str) -> None:
        # With the optimising compiler, which scripts/kafka leaves off for its short runs.
        java = [SCRIPT, "run", "-XX:TieredStopAtLevel=4", "-Xms512m", "-Xmx512m"]
        again = Path(__file__).with_name("Again.java")
        super().__init__([*java, again, f"org.apache.kafka.tools.{name}"])
        self._runs = 0

    def begin(self, broker: Broker, arguments: Command) -> None:
        self.tell("\t".join(map(str, ["--bootstrap-server", broker.address, *arguments])))
        self._runs += 1

    def result(self) -> str:
        """Waits for the end of the latest run, and returns what it printed."""

        def ended() -> list[str]:
            self.require_running()
            return self.output().split(END)[self._runs - 1 : -1]

        return wait_for(f"a run of {self.name}", ended, 180, step=0.01)[0]
