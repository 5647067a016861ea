"""Plants bugs in a copy of the engine, one at a time, and checks that the simulator finds each.

Arguments pick some of the plants by name. It takes about a minute to build each.
"""

import dataclasses
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SECONDS_TO_FIND = 60


@dataclasses.dataclass(frozen=True)
class Plant:
    path: str
    right: str  # It occurs once in the file.
    wrong: str
    arguments: tuple[str, ...] = ("--faults", "1000000")


PLANTS = {
    "early-acknowledgement": Plant(
        "src/store/local_shards.cc",
        "RETURN_IF_ERROR(InDoubt(*shard, shard->AwaitDurable()));",
        "shard->journal().StartWriting();",
    ),
    # The last record of each journal, unless a later frame says that it was synced.
    "dropped-tail": Plant(
        "storage/journal/journal_recovery.cc",
        "      if (frame->position <= position_ || frame->position >= end) continue;\n",
        "      if (frame->position <= position_ || frame->position >= end) continue;\n"
        "      if (SegmentReader ahead = reader; end == kNoEnd && frame->payload_bytes > 0 &&\n"
        "          !ahead.Next().value_or(std::nullopt)) break;\n",
    ),
    "early-trim": Plant(
        "src/shard/shard_snapshots.cc",
        "  RETURN_IF_ERROR(journal_->Anchor(cut.journal));\n",
        "  RETURN_IF_ERROR(journal_->Anchor(cut.journal));\n"
        "  journal_->NoteCovered(*stream_, cut.journal);\n"
        "  RETURN_IF_ERROR(journal_->Trim());\n",
    ),
    # Only a retry that comes after a snapshot and a reopening.
    "retry-applied-twice": Plant(
        "src/shard/shard.cc",
        "  writers_.Restore(snapshot.writers());\n",
        "",
    ),
    "gap-after-early-replay": Plant(
        "src/shard/early_replay.cc",
        "  return {Abandon(), std::move(progress)};",
        "  ++progress.bookmark.position;\n  return {Abandon(), std::move(progress)};",
    ),
    "commit-without-all-parts": Plant(
        "src/store/namespace_transactions.cc",
        "return votes.missing || (votes.forgotten && !update.is_recovered);",
        "return false;",
    ),
    "cut-without-settling": Plant(
        "src/store/local_shards.cc",
        "settled = settle_pending_();",
        "settled = absl::OkStatus();",
    ),
    "lookup-after-lease": Plant(
        "src/cluster/session.cc",
        "return followed_ && NowNs() < valid_until_ns_;",
        "return followed_;",
    ),
    "close-on-etcd-thread": Plant(
        "src/store/store.cc",
        "    healer_->NoteRemoval();\n  }\n  return absl::OkStatus();",
        "    healer_->NoteRemoval();\n  }\n  AwaitClosedShards();\n  return absl::OkStatus();",
        ("--scenario", "drop-during-upload"),
    ),
    "write-back-waits-for-upload": Plant(
        "src/shard/shard.cc",
        "  const uint64_t unwritten = unwritten_bytes();\n",
        "  const uint64_t unwritten = unwritten_bytes();\n"
        "  const MutexLock upload(&snapshot_mu_);\n",
        ("--scenario", "train-during-checkpoint"),
    ),
}


def copy_checkout(folder: Path) -> None:
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "-z"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")[:-1]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)


def find_failure(folder: Path, plant: Plant) -> str | None:
    """What the simulator says of its first failure, if it has one in time."""
    subprocess.run([folder / "dev", "simulate", "--help"], check=True, capture_output=True)
    start = time.monotonic()
    command = ["timeout", str(SECONDS_TO_FIND), f"{folder}/build/embank_simulator"]
    command += plant.arguments
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as simulator:
        reason = "a crash"
        for line in simulator.stdout or ():
            if "FAILED: " in line:
                reason = line.partition("FAILED: ")[2].strip()
            elif seed := re.match(r"Seed (\d+) has failed", line):
                seconds = time.monotonic() - start
                simulator.communicate()
                return f"found after {seconds:.1f} s by seed {seed[1]}: {reason}"
    return None


def main() -> int:
    names = sys.argv[1:] or list(PLANTS)
    if unknown := set(names) - set(PLANTS):
        sys.exit(f"there is no plant {min(unknown)}; choose from {', '.join(PLANTS)}")
    missed = 0
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(os.path.realpath(temporary))
        copy_checkout(folder)
        for name in names:
            plant = PLANTS[name]
            sound = (folder / plant.path).read_text()
            (folder / plant.path).write_text(sound.replace(plant.right, plant.wrong))
            failure = find_failure(folder, plant)
            (folder / plant.path).write_text(sound)
            print(f"{name}: {failure or 'NOT FOUND'}", flush=True)
            missed += failure is None
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
