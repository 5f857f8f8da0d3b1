"""Tries the packages under a real systemd, in Slurm, and over a bad link: try_vm.py FOLDER_OF_PACKAGES

It changes the whole system, so only `scripts/vm` runs it, in its virtual machine.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from check_manual import FENCED_BLOCK, ROOT
from harness import SCENE, check, until, write_as_release

CONFIG = Path("/etc/idlegrid/idlegrid.toml")
RENDER = f"idlegrid render {SCENE} --size 96x64 --samples 16"
BAD_LINK = "delay 50ms loss 1% rate 8mbit"
SLURM_CONFIG = """ClusterName=test
SlurmctldHost=vm(127.0.0.1)
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
NodeName=vm NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=vm Default=YES
"""


def run(script: str, user: str = "root", typed: str = "") -> str:
    """Runs lines of shell in the user's home folder, and returns all that they print."""
    done = subprocess.run(
        ["runuser", "-u", user, "--", "bash", "-eo", "pipefail", "-c", script],
        cwd=Path(f"~{user}").expanduser(),
        input=typed,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    if done.returncode:
        raise SystemExit(f"FAILED: {script}\n{done.stdout}")
    return done.stdout


def ask(command: str) -> Any:
    return json.loads(run(f"{command} --json 2>/dev/null").splitlines()[-1])


def newest_host() -> Any:
    return max(ask("idlegrid hosts")["hosts"], key=lambda host: host["id"])


def blocks(page: str, heading: str, language: str = "sh") -> list[str]:
    """The code in one section of a page of the manual."""
    sections = re.split(r"^## ", (ROOT / "docs" / page).read_text(), flags=re.MULTILINE)
    section = next(section for section in sections if section.startswith(heading))
    return [code for its_language, code in FENCED_BLOCK.findall(section) if its_language == language]


def guide(heading: str, language: str = "sh") -> list[str]:
    return blocks("guides/run-a-lab.md", heading, language)


def line_to_paste(advice: str) -> str:
    return next(line.strip() for line in advice.splitlines() if line.strip().startswith("curl"))


def set_up(packages: Path) -> None:
    """Makes two users, and a second PC in a network namespace, which knows this one as grid.example.org."""
    Path("/etc/hosts").write_text("127.0.0.1 localhost vm\n10.9.0.1 grid.example.org\n")
    run(f"""
        useradd -m olga; useradd -m vera; cp {packages}/* /root; cp {packages}/*.whl /home/olga
        ip netns add home; ip link add lab type veth peer name home netns home
        ip address add 10.9.0.1/24 dev lab; ip link set lab up
        ip -n home address add 10.9.0.2/24 dev home; ip -n home link set home up; ip -n home link set lo up
        tc qdisc add dev lab root netem {BAD_LINK}; tc -n home qdisc add dev home root netem {BAD_LINK}
    """)


def follow_guide() -> str:
    """Runs every command of the lab guide as it is written, and returns the lab's join link."""
    install, restart = guide("1.")
    run(install, typed="y\n")
    CONFIG.write_text(re.sub(r"(?m)^listen = .*", guide("1.", "toml")[0], CONFIG.read_text()))
    run(restart)
    check("systemd runs the server", run("systemctl is-active idlegrid").strip() == "active")
    line = line_to_paste(run("".join(guide("2."))))
    run(line)
    check("the pasted line makes a service", "trusted" in run("".join(guide("3."))))
    invitation = next(word for word in run(guide("4.")[0]).split() if "/invite/" in word)
    sign_up, jobs = guide("5.")
    run(sign_up.replace("INVITATION", invitation), "olga", "a long password\n")
    printed = run(jobs, "olga")
    states = [(job["spec"]["kind"], job["state"]) for job in ask("idlegrid jobs")["jobs"]]
    expected = [("command", "done"), ("command", "done"), ("kernel", "done")]
    check(
        "its PC runs a kernel, a command and a Python job",
        sorted(states) == expected and "[1, 4, 9]" in printed,
    )
    run("".join(guide("6.") + guide("7.")))
    # From here on its PCs work at any hour, and beside the other programs of this one machine.
    run("idlegrid limits --site room-12 hours=default others_cpu=100")
    check("the backup has the server's key", Path("/backups/grid/tls.key").exists())
    return next(word for word in shlex.split(line) if "/join/" in word)


def try_service() -> None:
    run(f"{RENDER} -o service.exr")
    findings = until("it answers", lambda: ask("idlegrid hosts show 1")["findings"], timeout=300)
    check(
        "`hosts show` has doctor's findings", findings and all(it["verdict"] != "problem" for it in findings)
    )
    write_as_release(Path("/usr/local/bin/idlegrid-agent"), "99.0.0", Path("/root/next"))
    run("idlegrid releases publish next --key update.key")
    until("it is installed", lambda: ask("idlegrid releases")["releases"][0]["installed"], 1, 300)
    run("idlegrid releases withdraw linux-x86_64; systemctl restart idlegrid-agent-service")
    status = until("it is back", lambda: (it := ask("idlegrid-agent status"))["state"] == "waiting" and it, 1)
    check("the service updates itself, and starts the new release again", status["release"] == "99.0.0")
    run("idlegrid-agent uninstall; rm /usr/local/bin/idlegrid-agent")
    left = run("find /etc /usr/local /var/lib -name '*idlegrid-agent*'; getent passwd idlegrid-agent || true")
    check("uninstall leaves nothing", not left)


def try_bad_link() -> None:
    line = line_to_paste(run("idlegrid links create Everybody --public"))
    flags = "--yes --name Vera --when always --allow-custom --device native --set others_cpu=100"
    began = time.monotonic()
    run(f"ip netns exec home runuser -u vera -- sh -c {shlex.quote(f'{line} {flags}')}")
    check(
        f"one line joins a PC in {time.monotonic() - began:.0f} s, over {BAD_LINK}",
        newest_host()["volunteer"] == "Vera",
    )
    run(f"{RENDER} -o home.exr --hosts any --verify none")
    run(f"{RENDER} -o alone.exr --device native; cmp home.exr alone.exr")
    check("it renders the right picture", newest_host()["blocks"])
    run("idlegrid map --hosts any --range 1-20 -- ./empty.wasm")
    log = until(
        "the server has run a task",
        lambda: "each task earns" in (it := run("journalctl -u idlegrid")) and it,
        1,
        60,
    )
    check("the server's unit lets it run WebAssembly, in the sandbox", "without the sandbox" not in log)
    run("ip netns exec home runuser -u vera -- ~vera/.local/bin/idlegrid-agent uninstall")


def try_user_unit(link: str) -> None:
    run("apt install -y ./idlegrid-agent_*.deb")
    run("loginctl enable-linger vera; systemctl start user@$(id -u vera)")
    session = "export XDG_RUNTIME_DIR=/run/user/$(id -u); "
    run(f"{session} idlegrid-agent join '{link}' --yes --when always --device native", "vera")
    run(f"{session} systemctl --user is-active idlegrid-agent", "vera")
    run(f"{RENDER} -o user.exr; cmp user.exr alone.exr; idlegrid map -- echo ::: one")
    check("a user's unit renders, and runs a command", newest_host()["blocks"])
    run(f"{session} idlegrid-agent uninstall; ! systemctl --user is-active idlegrid-agent", "vera")


def try_slurm(link: str) -> None:
    Path("/etc/slurm/slurm.conf").write_text(SLURM_CONFIG)
    run("systemctl start munge slurmctld slurmd")
    script = blocks("admin/unattended.md", "Batch systems")[0].replace("LINK", f"'{link}'")
    Path("/home/olga/slot.sh").write_text(script)
    submit = "sbatch --parsable slot.sh"
    before = newest_host()["id"]
    job = ask(f"idlegrid render {SCENE} --size 1000x1000 --samples 200 --detach")["job"]
    slot = run(submit, "olga").strip()
    until("it works", lambda: (host := newest_host())["id"] > before and host["blocks"], 1, 400)
    run(f"scancel {slot}")
    until("it has handed back", lambda: newest_host()["state"] != "working", timeout=10)
    check(
        "in a slot of Slurm it works, and hands back when it is cancelled",
        ask("idlegrid jobs")["jobs"][0]["state"] != "done",
    )
    run(f"idlegrid jobs cancel {job}")
    slot = run(submit, "olga").strip()
    run(f"{RENDER} -o slurm.exr")
    until("the slot has ended", lambda: not run("squeue --noheader"), 1, 400)
    check("it exits once it has no work", "JobState=COMPLETED" in run(f"scontrol show job {slot}"))


def main() -> None:
    if os.uname().nodename != "vm" or not shutil.which("slurmd"):
        raise SystemExit(__doc__)
    set_up(Path(sys.argv[1]))
    try:
        link = follow_guide()
        try_service()
        try_bad_link()
        try_user_unit(link)
        try_slurm(link)
    except BaseException:
        print(run("journalctl --no-pager | grep -vE 'answered method|pam_unix' | tail -40"))
        print(run("idlegrid hosts; cat /home/olga/slurm-*.out || true"))
        raise
    run("apt purge -y idlegrid idlegrid-agent")
    check(
        "purging stops the server, and keeps its data",
        Path("/var/lib/idlegrid/idlegrid.db").exists() and not run("pgrep idlegrid || true"),
    )
    print("All has passed")


if __name__ == "__main__":
    main()
