question_two_matches = 代码树中既有 { $first }，也有 { $second }
question_partial_match = { $word } 在代码树中只有部分匹配
question_several_matches = 代码树中有多处名为 { $word }
question_no_target_named = 句子中没有指明测试目标
question_no_match = 代码树中没有名为 { $words } 的内容
    .separator = {" 或 "}
source_too_many_changed_paths = 内核有 { $count } 个部分发生改动，而上限是 { $limit } 个
source_too_many_changed_paths_cure = 请同时指定一个子系统，或指定两个更接近的版本
