# Deliveries.
notify_given_up = given up after { $days } { $days ->
        [one] day
       *[other] days
    }: { $reason }
notify_chat_takes_no_events = a chat can receive cards, but not events

# Headings.
notify_digest = Digest
notify_several_items = Several things need attention
notify_task_finished = Task finished
notify_task_failed = Task failed
notify_crashed_again = Crashed again
notify_no_longer_crashes = Closed: it no longer crashes
notify_job_parked = A job waits to be retried
notify_pull_request_opened = Pull request opened
notify_pull_request_failed = Pull request failed
notify_new_comment = New comment
notify_invited = You are invited
notify_repeated = { $heading } ×{ $count }
notify_shared_by = { $user } has shared it with you

# The labels of a card's lines.
notify_label_summary = Summary
notify_label_scope = Scope of impact
notify_label_log = Log
notify_label_conclusion = Conclusion
notify_label_fix = Suggested fix
notify_label_details = Details

# A task's card.
notify_no_kernel = no kernel is chosen
notify_task_failure = { $failure }
notify_not_fuzzed_yet = none yet; the kernel is built, and then fuzzed for { $seconds } s
notify_status_and_bugs = { $status }; bugs: { $bugs }
notify_fuzzing_totals = programs run: { $programs }; edges covered: { $edges }
notify_blocks_run = { $percent }% of the target's blocks ran
notify_least_reached = files with the most uncovered blocks: { $files }
notify_ask_with_target = ask again, and name a subsystem, directory, C file or system call
notify_ask_with_path = ask again with the path that you mean: { $candidates }
notify_see_each_bug = see each bug
notify_no_fix_needed = none is needed so far
notify_task_events = the task's events

# A bug's card.
notify_own_code = in-house code
notify_priority_and_crashes = { $priority } priority; crashes: { $crashes }
notify_console_output = console output
notify_caused_by_own_commit = caused by the tree's own commit { $commit }, with { $percent }% confidence
notify_caused_by_backport = caused by the backport { $commit }, with { $percent }% confidence
notify_caused_by_commit = caused by commit { $commit }, with { $percent }% confidence
notify_reproduced = reproduced in { $crashes } of { $runs } runs; the cause is not known yet
notify_no_single_cause = reproduced; bisection did not narrow the cause to one commit
notify_not_reproduced = not reproduced, so the cause is not known
notify_cause_unknown = the cause is not known yet
notify_merge_upstream = merge upstream commit { $commit } ("{ $subject }")
notify_related_commits = related commits: { $count }
notify_revert_as_stopgap = revert the cause, as a stopgap and not a fix
notify_patch_verified = a verified { $patch } is ready
notify_patch_not_verified = a { $patch } stops the crash, and is not verified
notify_pull_request_url = pull request: { $url }
notify_how_to_approve = to open a pull request, the task's owner can reply: approve { $bug }
notify_no_fix_known = none is known yet

# Statuses, and the titles of tasks that were not requested with a sentence.
notify_bug_status_new = new
notify_bug_status_unreproduced = not reproduced
notify_bug_status_reproduced = reproduced
notify_bug_status_cause_found = cause found
notify_bug_status_stopgap = stopgap
notify_bug_status_patched = patch not verified
notify_bug_status_fix_found = fix found
notify_bug_status_fix_verified = fix verified
notify_bug_status_fixed = fixed
notify_task_status_to_confirm = to confirm
notify_task_status_parked = parked
notify_task_status_running = running
notify_task_status_finished = finished
notify_task_status_cancelled = cancelled
notify_task_status_failed = failed
notify_purpose_repair = Repair a bug
notify_purpose_test_patch = Test patches
notify_purpose_publish = Open a pull request
notify_purpose_analyse = Analyse submitted crashes
notify_needs_corrupted_image = its reproducer needs a corrupted file system image
notify_reproduction_not_tried = nothing was run to reproduce it, so the cause is not known
notify_bug_status_not_tried = report only
notify_task_status_answered = answered
notify_task_status_question = needs an answer
notify_task_status_stuck = stuck
