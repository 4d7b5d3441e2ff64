event_stage_failed = { $stage ->
        [start-up] 启动
        [set-up] 准备
        [plan] 制定计划
        [build] 构建
        [fuzz] 模糊测试
        [triage] 归类崩溃
        [reproduce] 复现
        [bisect] 二分定位
        [fixmatch] 匹配修复
        [repair] 修复验证
        [notify] 通知
       *[other] { $stage }
    }阶段失败：{ $cause }
event_check_result = { $check }（{ $grade }）：{ $summary }
event_overlay_applied = 应用 { $commit } 后
event_overlay_reverted = 回退 { $commit } 后
event_overlay_merged = 合并 { $commit } 后

event_question_name_target = 请指定代码树中的子系统、目录、C 文件、Kconfig 选项或系统调用
event_question_choose_target = 你指的是哪一个？请在句子中或用 --target 给出它的路径：{ $candidates }
event_candidate_with_title = { $paths }（{ $title }）
event_indented_lines = {"\u000A         "}{ $lines }
    .separator = {"\u000A         "}

event_invalid_id = { $text } 不是{ $expected }
event_expected_ulid = 有效的 ULID
event_expected_digest = 有效的 SHA-256 摘要
event_expected_commit = 完整的提交哈希

event_malformed = 它不是 ABACI 事件（{ $error }）
event_duplicate_key = JSON 键重复出现：{ $error }
event_digest_mismatch = 它的内容与摘要不符
event_newer_format = 它的格式版本为 { $format }，而当前版本最高只能读取格式 { $newest }
event_wrong_subject = 它不是 ABACI 事件（它不属于所在的 NATS 主题）
event_narrowing_failed = 经过 { $builds } 次构建，在 { $commit } 的 { $total } 个 hunk 中没有找到能消除崩溃的组合
event_cause_narrowed = { $builds } 次构建表明，回退 { $commit } 的 { $total } 个 hunk 中的 { $hunks } 个即可消除崩溃：{ $places }
event_fix_narrowed = { $builds } 次构建表明，合入 { $commit } 的 { $total } 个 hunk 中的 { $hunks } 个即可消除崩溃：{ $places }
