import subprocess
import sys

from tests.support.helpers import run_cli, run_cli_json


def test_checkpoint_prints_only_note_on_stdout(file_ledger, tsa, authority, working_directory):
    (working_directory / "kept.checkpoint").write_text(run_cli("checkpoint", "--tsa", tsa.url).stdout, "utf-8")
    result = run_cli_json("verify", "--against", "kept.checkpoint", "--tsa-root", authority.root_path)
    assert [(token["size"], token["trusted"]) for token in result["timestamps"]] == [
        (result["anchors"][-1]["size"], True)
    ]


def test_ledger_without_tokens_loads_no_time_stamp_library(file_ledger):
    program = "import sys, ledger; opened = ledger.Ledger(); opened.verify(); opened.checkpoint(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {"aiohttp", "asn1crypto", "pyhanko"} & set(modules)
