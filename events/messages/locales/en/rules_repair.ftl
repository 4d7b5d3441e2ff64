repair_no_cause_to_revert = there is no known cause to revert
repair_revert_failed = a revert failed: { $reason }
repair_abandoned = { $no_fix }, { $no_model_patch }, and { $no_revert }
repair_no_given_patch_passed = no given patch passed
repair_backport_not_adapted = { $git_failure }, and { $model_failure }
repair_name_backport = backport of { $commit }
repair_name_revert = revert of { $commit }
repair_name_attempt = attempt { $number }
repair_name_backport_attempt = attempt { $number } to backport { $commit }
repair_functions_not_found = the tree defines none of the report's functions
repair_tokens_used = the bug's budget of { $tokens } tokens is used up
repair_attempts_failed = the model's { $count ->
        [one] one attempt
       *[other] { $count } attempts
    } failed

repair_applies = it applies to { $commit }
repair_no_masking = there is no sign that the patch only hides the crash
repair_keeps_detectors = its build keeps the detectors
repair_builds = it builds with the recorded toolchain
repair_builds_with_other_toolchain = it builds, with another toolchain: { $toolchain }
repair_reproducer_clean = no crash in { $runs } runs; unpatched, { $crashes } of { $unpatched_runs } crashed
repair_patched_kernel_crashes = the patched kernel crashes: { $title }
repair_patched_kernel_hangs = the patched kernel hangs
repair_change_not_exercised = only the reproducer was seen to run the code that it changes
repair_no_block_map = the build has no map of the target's basic blocks

repair_evidence_lines = { $lines }
    .separator = {"\u000A"}
repair_evidence_crash = Crash: { $title }
repair_evidence_bug = Bug: { $bug }
repair_evidence_tested_on = Tested on: { $commit } ({ $arch })
repair_evidence_cause = Cause: { $commit }
repair_evidence_revert = {"       "}{ $result }
repair_evidence_fix = Fix: { $advice }
repair_evidence_patch = Patch: { $summary }
repair_evidence_stage = Stage { $stage }
repair_evidence_check = {"  "}{ $check }
repair_evidence_recipients = Recipients: { $recipients }
repair_name_backport_part = backport of a part of { $commit }
repair_name_revert_part = revert of a part of { $commit }
advice_take_part = take the patch, which has only the needed hunks of { $fix }
