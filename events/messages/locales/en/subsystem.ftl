question_two_matches = both { $first } and { $second } are in the tree
question_partial_match = { $word } has only a partial match in the tree
question_several_matches = several things in the tree are called { $word }
question_no_target_named = the sentence names nothing to test
question_no_match = nothing in the tree is called { $words }
    .separator = {" or "}
source_too_many_changed_paths = { $count } parts of the kernel changed, and the limit is { $limit }
source_too_many_changed_paths_cure = name a subsystem too, or two revisions that are nearer each other
