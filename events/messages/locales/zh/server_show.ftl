show_labelled = { $label }：{ $value }
show_round_scheduled = 第 { $number } 轮，开始于 { $time }
show_user_enrolled = { $user } 的角色是{ $role }
show_token_issued = 为 { $user } 签发 { $id }
show_token_issued_with_role = 为 { $user }（{ $role }）签发 { $id }
show_token_revoked = { $user } 的 { $token }
show_job_plan = 制定计划（拉取代码）
show_job_build_patched = 构建（已打补丁）
show_job_build = 构建 { $commit }
show_job_describe = 构建（接口描述）
show_job_keep_symbols = 构建（符号）
show_job_survey = 模糊测试（确认覆盖率可用）
show_job_refine = 模糊测试（试用模型编写的描述）
show_job_syzkaller = 模糊测试（syzkaller）
show_job_recheck = 复现（未关闭的缺陷）
show_job_inspect = 构建（静态检查）
show_job_write_patch = 修复（请求模型）
show_job_record_baseline = 修复（记录程序的基线结果）
show_job_verify = 修复（运行复现程序）
show_job_regress = 修复（回归测试）
show_batch_passed = 未崩溃
show_batch_crashed = 崩溃
show_batch_resembled = 出现相似的崩溃
show_batch_unrelated = 出现无关的崩溃
show_batch_hung = 挂起
show_batch_unusable = 无法测试
show_delivery_delivered = 已送达
show_delivery_deferred = 稍后重试：{ $reason }
show_delivery_refused = 被拒收：{ $reason }
show_delivery_withheld = 未发送（接收方已无权查看或已退订）
show_delivery_gone = 目标已要求停止推送
show_runs_crashed = { $runs } 次运行中崩溃 { $crashes } 次
show_recheck = 在 { $commit } 上：{ $result }
show_last_round_failed = 上一轮中，{ $failure }
show_fetch_progress = 已拉取 { $percent }% 的对象{ $attempt ->
        [1] {""}
       *[other] （第 { $attempt } 次尝试）
    }
