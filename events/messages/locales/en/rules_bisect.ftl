bisect_patch_does_not_apply = the patch does not apply: { $reason }
bisect_in_first_commit = the defect is already in { $commit }, where the history starts
bisect_older_than_testable = the defect is in or older than { $commit }, the oldest kernel that builds and can be tested
bisect_empty_range = the range is empty
bisect_range_too_long = the range has { $commits } commits; the limit is { $limit }
bisect_older_range_too_long = the defect is already in { $commit }, and { $reason }
bisect_returned_with_branch = the defect is absent in { $start }, but came back with the merge of a branch from { $fork }, which has it
bisect_suspects_untestable = { $count } { $count ->
        [one] commit remains
       *[other] commits remain
    }, and those that would tell them apart cannot be tested
bisect_out_of_runs = { $count } { $count ->
        [one] commit remains
       *[other] commits remain
    }, and the limit of runs was reached before they could be told apart
bisect_upstream_unfixed = upstream still has the defect
bisect_upstream_unfixed_at = upstream still has the defect at { $commit }, the newest kernel that builds and can be tested
bisect_upstream_crashes_with = upstream still crashes { $overlay }
bisect_upstream_untestable_with = upstream cannot be tested { $overlay }
bisect_no_later_commit = upstream has no later commit that this tree lacks
bisect_upstream_never_had = upstream never had the defect
bisect_upstream_not_seen = upstream was not seen to have the defect
bisect_no_missing_commit = { $premise }, and has no commit that this tree lacks
bisect_cannot_combine = { $premise }, and cannot be tested together with this tree's commits
bisect_no_commit_helps = { $premise }, and has no commit that fixes it here
bisect_cause_alone_harmless = { $premise }, and applying only the commit at fault to upstream does not reproduce the crash
bisect_note_unrelated = unrelated: { $title }
bisect_note_other_title = as { $title }
bisect_note_hung = it hung

fixmatch_no_upstream = no upstream was named
fixmatch_no_common_history = upstream shares no history with this tree
fixmatch_only_masks = upstream only masks the crash
fixmatch_fix_insufficient = upstream's fix does not work here by itself
bisect_broken_stretch = { $count } commits remain, and so many of them in a row cannot be tested that the others were not tried
