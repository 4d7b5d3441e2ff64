identity_inside_known_loop = both are lockups, and the function that is known to loop in one is on the other's stack
identity_loop_may_be_outer = both are lockups, and the loop may be in a caller of the sampled functions
identity_freed_by_two_calls = the objects were freed by two different calls in { $function }
identity_freed_in_two_places = one object was freed in { $first }, and the other in { $second }
identity_access_may_be_wild = { $frees }; but one wild access in { $function } may have hit both objects by chance
identity_freed_by_two_paths = both objects were freed in { $site }, but by way of { $first } and of { $second }
identity_same_free = both use an object that was freed in { $freed }
identity_same_allocation_and_free = both use an object that was allocated in { $allocated } and freed in { $freed }
identity_allocated_in_two_places = both objects were freed in { $freed }, but allocated in { $first } and in { $second }
identity_freed_by_unrelated_code = both objects were freed in { $freed }, which is not the code that uses them
identity_names = { $names }
    .separator = {" and "}
identity_race = race
identity_lock_cycle = cycle of { $locks }
identity_different_lock_cycles = the cycles are of { $first }, and of { $second }
identity_same_functions_involved = both are the { $conflict } between { $functions }
identity_other_functions_involved = one { $conflict } is between { $first }, and the other between { $second }
identity_one_variable = the variable { $name }
identity_two_variables = the variables { $first } and { $second }
identity_one_local = a local variable of { $function }
identity_two_locals = local variables of { $first } and of { $second }
identity_one_object = an object allocated in { $path }
identity_two_objects = objects allocated in { $first } and in { $second }
identity_report_cut_off = both are "{ $kind }", but a report is cut off
identity_same_title = they have the same title, and nothing else tells them apart
identity_different_titles = their titles differ, and they have no stacks to compare
identity_free_stack_cut_off = { $reason }, but a report is cut off before the free
identity_kinds_unrelated = both are in { $function }, but "{ $first }" and "{ $second }" have no common cause
identity_kinds_maybe_related = both are in { $function }, and "{ $first }" and "{ $second }" may or may not have the same cause
identity_kinds_related = both are in { $path }, and "{ $first }" and "{ $second }" are symptoms of the same fault
identity_same_kind = both are "{ $kind }" in { $path }
identity_same_function_other_object = both are in { $function }, but concern { $objects }
identity_same_function_and_object = both are in { $function }, and concern { $object }
identity_two_instructions = they are at different instructions of { $function } in the same build
identity_two_addresses = the same instruction of { $function } faults at two different addresses
identity_two_callers = the same function is reached through different call paths, { $first } and { $second }, so each caller may have its own defect
identity_two_checks = they are the checks at { $first } and { $second }
identity_check_may_have_moved = the checks at { $first } and { $second } may be the same check, moved to another line
identity_two_functions = they are in { $first } and in { $second }
identity_nested_lockups = they are in { $first } and in { $second }, one of which spins calling the other
identity_nested_functions = they are in { $first } and in { $second }, one of which calls the other or has it inlined
identity_two_functions_same_object = they are in { $first } and in { $second }, but both concern { $object }
identity_shared_inlined_check = they are in { $first } and in { $second }, which both inline the same check
identity_shared_looping_caller = they are in { $first } and in { $second }, and { $caller } may be calling both in an endless loop

triage_compared_with = compared with { $bug }: { $reason }
triage_already_merged = they are merged
triage_already_split = they were split
triage_fix_removes_both = { $fix } removes both: no crash in { $runs } { $runs ->
        [one] run
       *[other] runs
    }
triage_crashes_with_fix = it still crashes with { $fix }
triage_fails_otherwise_with_fix = with { $fix } it fails in another way
triage_other_cause_and_fix = it has another cause, and its fix is { $fix } and not { $other }
triage_same_verified_fix = { $fix } is the verified fix of both
triage_variant_survives_fix = with { $fix } it still crashes, in { $crashes } of { $runs } { $runs ->
        [one] run
       *[other] runs
    }
triage_guest_hung = the guest hung
triage_analysis_off = the task only fuzzes
triage_seen_in_patch_test = it appeared while a patch for another bug was checked; fuzz its target to have it analysed
triage_nothing_to_reproduce_with = reproduction needs both a reproducer and a repository, and the crash did not come with both
triage_seen_in_bisection = it appeared on { $commit } while another bug was bisected
triage_time_budget_used = { $reason }, and its budget of { $minutes } minutes is used up
triage_detector_lost = its build lost { $detector }
triage_detector_lost_in_file = its build lost { $detector } in { $file }

priority_regression = it had been fixed, as { $bug }
priority_new = no other task has found it
priority_patch_ready = a verified patch is ready to merge
priority_backport_ready = a verified backport of { $commit } is ready to merge
priority_upstream_fix = upstream has a fix, { $commit }
priority_own_cause = its cause, { $commit }, is the tree's own commit
priority_own_file = { $file } is the tree's own, from { $commit }
priority_own_lines = the tree's own commit { $commit } wrote the code in { $file }
priority_bad_write = it writes to memory that is not its own
priority_corruption = it corrupts the kernel's state
priority_bad_access = it accesses memory that is not its own
priority_uninitialised = it uses or discloses uninitialised memory
priority_hang = it blocks a task or a CPU permanently
priority_deadlock = it can deadlock
priority_stops_kernel = it stops the kernel
priority_unknown_damage = its damage is not known
priority_leak = it leaks a resource
priority_warning = the kernel warns and goes on
priority_with_corrupted_image = { $damage }, but its reproducer needs a corrupted image
