## Audits, and the answer to "why".

audit_at_event = line { $line } (event { $sequence }, { $id }): { $reason }
audit_at_line = line { $line }: { $reason }
audit_after_seal = it was added after the seal
audit_line_changed = it was changed or cut: { $why }
audit_wrong_sequence = event { $due } was expected here, so a line was removed, moved or added
audit_wrong_seal = the seal does not match the lines before it
audit_not_base64 = its content is not base64
audit_no_seal = there is no seal, so the end is cut off, or the file is not from `abaci export`
audit_foreign_patch = { $approver } may not approve this patch: no task of theirs has proposed it
audit_no_right = { $user } had no right to do that
audit_event_range = events { $first } to { $last }
audit_events_lost = { $events } were lost from the store
audit_diverges = the history diverges at { $place }
audit_newer_rules = some decisions were made under rules { $rules }, which only a later release has
audit_no_events = the history has no events to check
audit_decides_nothing = after event { $basis }, rules { $rules } decide nothing in its place
audit_decides_another = after event { $basis }, rules { $rules } decide another { $kinds } in its place
audit_changed_in_store = the event was changed in the server's store
audit_rules_go_back = it claims rules { $version } after rules { $before }, and versions never go backwards
audit_rules_unreleased = it claims rules { $version }, which no release has had
audit_previous_changed = the event before it on its subject was changed or removed
audit_cause_unknown = its cause is not an earlier event
audit_id_repeated = an earlier event has the same id
audit_wrong_owner = its owner is not the owner of its task
audit_job_repeated = its job was requested before
audit_second_outcome = its job had an outcome already, or was never requested
audit_job_not_open = its job is not open
audit_no_basis = it is a decision, but it does not name the log position that it was based on
audit_later_basis = it claims to be based on a later position in the log
why_pull_request = a pull request: { $title }
why_repair = a repair, or a test of patches
why_analysis = the analysis of a crash
why_plan = the plan of task { $task }
why_with_patch = with patch { $digest }
why_changed_kernel = { $kernel } { $change }
audit_no_copy = cannot keep a copy of the history: { $error }
audit_no_copy_cure = set TMPDIR to a directory that has free space
audit_artifact_changed = the artifact { $digest }, which event { $sequence } names, was changed
audit_digest_not_found = no prefix of this history has the expected digest, so the history was rewritten or truncated, or it is a different one
audit_fails = The audit fails.
audit_passes = The audit passes. Keep the digest elsewhere, for a later audit to expect.
audit_passes_after_salvage = The audit passes for what is left of the history. Keep the digest elsewhere, for a later audit to expect.
audit_passes_in_part = The audit passes, but the decisions of an earlier release were not recomputed. Keep the digest elsewhere, for a later audit to expect.
audit_passes_for_events = The audit passes for the events; no artifacts were given. Keep the digest elsewhere, for a later audit to expect.
audit_bad_digest = the expected digest is not 64 hexadecimal digits
audit_bad_digest_cure = copy it from an earlier audit or export, or leave it out
audit_for_auditors = only auditors and operators may read the whole log
audit_for_auditors_cure = ask an operator for a token with the role auditor
audit_artifacts_missing = the events name { $count } { $count ->
        [1] artifact
       *[other] artifacts
    } that cannot be found
