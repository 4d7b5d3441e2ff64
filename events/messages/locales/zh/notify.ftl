# Deliveries.
notify_given_up = 尝试 { $days } 天后已放弃：{ $reason }
notify_chat_takes_no_events = 聊天会话不接收事件

# Headings.
notify_digest = 汇总
notify_several_items = 多项进展需要关注
notify_task_finished = 任务已完成
notify_task_failed = 任务失败
notify_crashed_again = 再次崩溃
notify_no_longer_crashes = 已关闭：不再崩溃
notify_job_parked = 作业已搁置，等待重试
notify_pull_request_opened = 合并请求已提交
notify_pull_request_failed = 合并请求提交失败
notify_new_comment = 新评论
notify_invited = 你收到一个邀请
notify_repeated = { $heading } ×{ $count }
notify_shared_by = { $user } 邀请你查看并参与讨论

# The labels of a card's lines.
notify_label_summary = 摘要
notify_label_scope = 影响范围
notify_label_log = 日志
notify_label_conclusion = 结论
notify_label_fix = 修复建议
notify_label_details = 详情

# A task's card.
notify_no_kernel = 未确定内核
notify_task_failure = 任务失败：{ $failure }
notify_not_fuzzed_yet = 暂无；先构建内核，再模糊测试 { $seconds } 秒
notify_status_and_bugs = { $status }，发现 { $bugs } 个缺陷
notify_fuzzing_totals = 已执行 { $programs } 个程序，覆盖 { $edges } 条边
notify_blocks_run = 目标的基本块已运行 { $percent }%
notify_least_reached = 未覆盖基本块最多的文件：{ $files }
notify_ask_with_target = 请重新发起，并写明子系统、目录、C 文件或系统调用
notify_ask_with_path = 请写明要测试的路径后重新发起：{ $candidates }
notify_see_each_bug = 见各缺陷的详情
notify_no_fix_needed = 目前无需修复
notify_task_events = 任务的事件记录

# A bug's card.
notify_own_code = 自研代码
notify_priority_and_crashes = 优先级{ $priority }；崩溃 { $crashes } 次
notify_console_output = 控制台输出
notify_caused_by_own_commit = 由自研提交 { $commit } 引入，置信度 { $percent }%
notify_caused_by_backport = 由回合的提交 { $commit } 引入，置信度 { $percent }%
notify_caused_by_commit = 由提交 { $commit } 引入，置信度 { $percent }%
notify_reproduced = 已复现（{ $runs } 次运行中崩溃 { $crashes } 次），原因尚未定位
notify_no_single_cause = 已复现，但二分定位未能确定唯一的提交
notify_not_reproduced = 未能复现，因此无法定位原因
notify_cause_unknown = 原因尚未定位
notify_merge_upstream = 合入上游提交 { $commit } ("{ $subject }")
notify_related_commits = 另需一并合入 { $count } 个提交
notify_revert_as_stopgap = 可回退引入问题的提交，这只是临时规避，不是修复
notify_patch_verified = { $patch }已通过验证
notify_patch_not_verified = { $patch }能消除崩溃，但未通过全部验证
notify_pull_request_url = 合并请求：{ $url }
notify_how_to_approve = 任务发起人回复“批准 { $bug }”即可提交合并请求
notify_no_fix_known = 暂无

# Statuses, and the titles of tasks that were not requested with a sentence.
notify_bug_status_new = 新发现
notify_bug_status_unreproduced = 未能复现
notify_bug_status_reproduced = 已复现
notify_bug_status_cause_found = 已定位
notify_bug_status_stopgap = 可临时回退
notify_bug_status_patched = 补丁未验证
notify_bug_status_fix_found = 已找到修复
notify_bug_status_fix_verified = 修复已验证
notify_bug_status_fixed = 已修复
notify_task_status_to_confirm = 待确认
notify_task_status_parked = 已搁置
notify_task_status_running = 进行中
notify_task_status_finished = 已完成
notify_task_status_cancelled = 已取消
notify_task_status_failed = 失败
notify_purpose_repair = 修复缺陷
notify_purpose_test_patch = 验证补丁
notify_purpose_publish = 提交合并请求
notify_purpose_analyse = 分析提交的崩溃
notify_needs_corrupted_image = 其复现程序需要损坏的文件系统镜像
notify_reproduction_not_tried = 没有运行任何程序来复现它，因此原因未知
notify_bug_status_not_tried = 仅有报告
notify_task_status_answered = 已回答
notify_task_status_question = 等待回答
notify_task_status_stuck = 已停滞
