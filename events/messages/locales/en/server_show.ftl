## One-line summaries of events, jobs and deliveries.

show_labelled = { $label }: { $value }
show_round_scheduled = round { $number } at { $time }
show_user_enrolled = { $user } has the role { $role }
show_token_issued = { $id } for { $user }
show_token_issued_with_role = { $id } for { $user }, who has the role { $role }
show_token_revoked = { $token } of { $user }
show_job_plan = plan (fetching)
show_job_build_patched = build (patched)
show_job_build = build { $commit }
show_job_describe = build (descriptions)
show_job_keep_symbols = build (symbols)
show_job_survey = fuzz (proving coverage)
show_job_refine = fuzz (trying the model's descriptions)
show_job_syzkaller = fuzz (syzkaller)
show_job_recheck = reproduce (an open bug)
show_job_inspect = build (static checks)
show_job_write_patch = repair (asking the model)
show_job_record_baseline = repair (recording programs)
show_job_verify = repair (reproducer)
show_job_regress = repair (regression)
show_batch_passed = passed
show_batch_crashed = crashed
show_batch_resembled = similar crash
show_batch_unrelated = unrelated
show_batch_hung = hung
show_batch_unusable = unusable
show_delivery_delivered = delivered
show_delivery_deferred = deferred: { $reason }
show_delivery_refused = refused: { $reason }
show_delivery_withheld = not sent, because the recipient lost access or unsubscribed
show_delivery_gone = the receiver asked for no more deliveries
show_runs_crashed = { $crashes } of { $runs } runs crashed
show_recheck = on { $commit }: { $result }
show_last_round_failed = in the last round, { $failure }
show_fetch_progress = the fetch has received { $percent }% of its objects{ $attempt ->
        [1] {""}
       *[other] , in attempt { $attempt }
    }
show_job_observe = repair (tracing the reproducer)
show_job_kunit = repair (KUnit)
show_tree = { $name } at { $commit }
show_tree_revision = { $name }#{ $revision } at { $commit }
show_tree_with_version = { $tree }, Linux { $version }
show_missing_actors = no live worker runs the actor that this task waits for: { $names }; an operator can start it with `abaci serve --actors { $flag }`
