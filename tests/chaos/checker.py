"""Judges a run by the job's own journal, Airflow's states and Kubernetes' objects. It reads none of our records."""


def violations(run):
    """Pairs of a guarantee and what broke it."""
    return [(guarantee, what) for guarantee, check in CHECKS.items() for what in check(run)]


def _struck(run, *prefixes):
    return [fault for fault in run["faults"] if fault["kind"].startswith(prefixes)]


def _fates(run):
    """By start: its exit code, "stop", or None if it died without a word."""
    fates = {}
    for entry in run["journal"]:
        fates[entry["start"]] = {"start": None, "stop": "stop"}.get(entry["event"], entry.get("code"))
    return fates


def _colour(run):
    fates, state, result = _fates(run), run["tasks"].get("watch_job"), run["result"]
    last = max(fates, default=None)
    if run["state"] not in ("success", "failed"):
        yield f"the run never ended: {run['tasks']}"
    if run["state"] == "success" and state != "success":
        yield f"the run is green and its job's task {state}"
    if _struck(run, "mark"):
        return
    # A clear of submit alone starts the job anew behind a sensor that may already have ended.
    judged = result["start"] if result and _struck(run, "clear submit_job") else last
    if state == "success" and fates.get(judged) != 0:
        yield f"green, though start {judged} ended with {fates.get(judged)}"
    if (
        state == "success"
        and (result or {}).get("start") != judged
        and not (result is None and _struck(run, "delete head"))
    ):
        yield f"the result {result} is not that of start {judged}"
    if state != "success" and fates.get(last) in (0, None, "stop") and not _struck(run, "delete", "clear submit_job"):
        yield f"{state}, though the job did not fail: {fates}"
    if run["state"] == "failed" and state == "success":
        yield f"the run is red though its job's task is green: {run['tasks']}"


def _once(run):
    fates = _fates(run)
    for entry in run["journal"]:
        if entry["event"] == "start" and not entry["alone"]:
            yield f"start {entry['start']} ran beside another"
    # A start may follow a failure. Any other needs a fault that accounts for it, and each accounts for one.
    unexplained = [start for start in fates if start > 1 and fates.get(start - 1) in (0, None, "stop")]
    if len(unexplained) > len(_struck(run, "delete", "clear run", "clear submit_job", "clear watch_job")):
        yield f"{len(fates)} starts: {fates}"
    if "stop" in fates.values() and not _struck(run, "mark", "clear", "delete head"):
        yield f"a job was stopped for no reason: {fates}"


def _gpu(run):
    if run["pods_left"]:
        yield f"pods outlived the run: {run['pods_left']}"
    elif run["objects_left"]:
        yield f"objects outlived the run: {run['objects_left']}"


CHECKS = {"colour": _colour, "once": _once, "gpu": _gpu}
