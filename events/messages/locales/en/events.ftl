event_stage_failed = the { $stage } stage failed: { $cause }
event_check_result = { $check } { $grade }: { $summary }
event_overlay_applied = with { $commit } applied
event_overlay_reverted = with { $commit } reverted
event_overlay_merged = with { $commit } merged

event_question_name_target = name a subsystem, directory, C file, Kconfig option or system call of the tree
event_question_choose_target = which do you mean? Give its path in the sentence or with --target:{ $candidates }
event_candidate_with_title = { $paths } ({ $title })
event_indented_lines = {"\u000A         "}{ $lines }
    .separator = {"\u000A         "}

event_invalid_id = { $text } is not { $expected }
event_expected_ulid = a ULID
event_expected_digest = a SHA-256 digest
event_expected_commit = a full commit hash

event_malformed = it is not an ABACI event ({ $error })
event_duplicate_key = a JSON key appears twice: { $error }
event_digest_mismatch = its content does not match its digest
event_newer_format = it is in format { $format }, and this release reads formats up to { $newest }
event_wrong_subject = it is not an ABACI event (it does not belong on its subject)
event_narrowing_failed = no set of the { $total } hunks of { $commit } was seen to stop the crash, in { $builds } builds
event_cause_narrowed = reverting { $hunks } of the { $total } hunks of { $commit } stops the crash, as { $builds } builds showed: { $places }
event_fix_narrowed = taking { $hunks } of the { $total } hunks of { $commit } stops the crash, as { $builds } builds showed: { $places }
