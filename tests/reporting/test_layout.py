"""The page in a real browser, at the widths of a phone, a tablet, MLflow's preview and a laptop."""

import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from offrl.reporting.decisions import Decision
from offrl.reporting.page import report_files
from offrl.reporting.sweeps import Sweep
from offrl.reporting.units import Units
from tests.reporting.test_report import study_of

BROWSER = shutil.which(os.environ.get("OFFRL_BROWSER", "chromium"))
WIDTHS = (390, 640, 768, 1024, 1280)
MEASURE = """
onload = () => document.body.textContent = JSON.stringify([...document.querySelectorAll("iframe")]
  .map(frame => {
    const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
    all("details").forEach(details => details.open = true);
    const box = element => element.getBoundingClientRect();
    return {
      name: frame.name,
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      narrowest: Math.min(...all("img").map(image => box(image).width / image.naturalWidth)),
      apart: Math.max(...all("td.head .verdict").map(
        verdict => box(verdict).top - box(verdict.closest("tr").cells[0]).bottom)),
      dead: all("a").filter(a => !page.getElementById(a.hash.slice(1))).length,
    };
  }));
"""


def studies():
    wide = study_of({"a": "a", "b" * 64: "b" * 64}, {"bcq": 100.0, "x" * 64: 1e6})
    for name in ("fqe_value", "fqe_td_error", "true_start_value", "action_distance"):
        wide.results[name] = 12_345.0
    for table in (wide.results, wide.runs):
        table["diverged_at"] = np.where(
            (table["agent"] == "bcq") & (table["seed"] == 0), 70, np.nan
        )

    logged = study_of({"a": "a"}, {"ddpg": 1.0})
    logged.datasets["a"].summary["env"] = None
    logged.results[["return", "true_value"]] = np.nan
    figures = [f"{m}{end}" for m in ("return", "value", "gain") for end in ("", "_low", "_high")]
    names = ["ddpg/actor_lr=0.0003,hidden=256x256/seed-0@12000", "logged"]
    table = pd.DataFrame(-12_345.6, names, figures).assign(
        verdict=["no clear difference", ""],
        reason="Many words. " * 8,
        rank=[1, 2],
        critic="plausible",
    )
    runs = pd.DataFrame({"phi": list("123" * 4), "variant": list("abc" * 4), "diverged": False})
    runs = runs.assign(estimate=np.arange(12.0), score=1.0)
    sweep = Sweep("a", "ddpg", ["phi"], runs, "b", Units())
    logged = replace(logged, decisions={"a": Decision(table, 0.99)}, sweeps=[sweep])

    grid = study_of({n: n for n in "abc"}, {f"agent_{n}": np.nan for n in range(7)})
    return {"wide": wide, "logged": logged, "grid": grid}


@pytest.mark.skipif(not BROWSER, reason="chromium is not on PATH")
def test_nothing_is_cut_off_or_too_small_to_read(tmp_path):
    pages = {name: report_files(study)["index.html"].decode() for name, study in studies().items()}
    pages["control"] = pages["wide"].replace(
        "@media (max-width", "@media (max-height: 1px) and (max-width"
    )
    frames = (
        f'<iframe name="{name} {width}" width="{width}" srcdoc="{html.escape(page)}"></iframe>'
        for name, page in pages.items()
        for width in WIDTHS
    )
    (file := tmp_path / "all.html").write_text(
        f"<meta charset=utf-8>{''.join(frames)}<script>{MEASURE}</script>"
    )
    quiet = ["--no-first-run", "--disable-background-networking", "--disable-component-update"]
    command = [
        BROWSER,
        "--headless",
        "--disable-gpu",
        *quiet,
        f"--user-data-dir={tmp_path}/profile",
    ]
    command += ["--no-sandbox"] * (os.geteuid() == 0)
    output = subprocess.run(
        [*command, "--dump-dom", file.as_uri()], capture_output=True, text=True, timeout=120
    )
    found = {
        page.pop("name"): page for page in json.loads(re.search(r"\[\{.*\}\]", output.stdout)[0])
    }
    assert found["control 390"]["overflow"] > 100
    for name, page in found.items():
        if not name.startswith("control"):
            # Figures have 9-point text at 130 dots an inch.
            assert page["narrowest"] * 130 * 9 / 72 > 11, name
            assert (page["overflow"], page["dead"]) == (0, 0) and page["apart"] < 70, (name, page)
