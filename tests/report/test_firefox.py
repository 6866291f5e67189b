"""The report in Firefox. Playwright drives only its own build, so a script in the page clicks."""

import json
import shutil
import subprocess

import pytest

PREFERENCES = {
    "browser.dom.window.dump.enabled": True,
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
}
WALK = """<script>
const found = { errors: [] }, one = (selector) => document.querySelector(selector);
const count = (selector) => document.querySelectorAll(selector).length;
const until = async (test) => { while (!test()) await new Promise((go) => setTimeout(go, 50)); };
const finish = () => dump(`FOUND ${JSON.stringify(found)}\\n`);
addEventListener("error", (event) => found.errors.push(event.message));
setTimeout(finish, 60000);
(async () => {
  await until(() => count(".plots svg"));
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight", bubbles: true }));
  found.step = one(".step").textContent;
  found.parts = [".reason", ".rule-view", ".history", "#failures svg"].map(count).map(Boolean);
  one("#early-late").click();
  await until(() => count(".episode") === 2);
  one("#play").click();
  await until(() => Number(one(".step").textContent) > 2);
  found.fits = document.documentElement.scrollWidth <= innerWidth;
  finish();
})();
</script>"""


def test_the_player_works_from_disk_in_a_narrow_window(maze_run, tmp_path):
    if not (firefox := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("needs firefox on the PATH")
    page = shutil.copytree(maze_run, tmp_path / "run") / "index.html"
    page.write_text(page.read_text() + WALK)
    lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});" for k, v in PREFERENCES.items())
    (tmp_path / "user.js").write_text("\n".join(lines))
    command = [firefox, "--headless", "--profile", tmp_path, "--width=400", page.as_uri()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as browser:
        try:
            found = next(line for line in browser.stdout if line.startswith("FOUND "))
        finally:
            browser.terminate()
    assert json.loads(found[6:]) == {"errors": [], "step": "1", "parts": [True] * 4, "fits": True}
