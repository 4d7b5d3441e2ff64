page_stale_form = 表单来自其他网站，或者已经过期
page_stale_form_cure = 请重新加载页面
page_channel_group = 群聊
page_channel_direct = 私聊
page_channel_target = 推送目标
page_render_failed = 这是 ABACI 自身的故障：{ $error }
page_crash_count = 崩溃次数：{ $count }
page_priority = 优先级{ $priority }
page_runs_crashed = { $crashes }/{ $runs } 次崩溃
page_commit_count = 提交数：{ $count }
page_kernels_tested = 已测试内核：{ $count }
page_clause_separator = ；
page_event_cause = 起因 #{ $sequence }
page_bug_with_id = 缺陷 { $id }
page_chat_group = 群聊 { $id }
page_rounds_so_far = 持续跟踪分支，已进行轮数：{ $count }
page_next_round = ；下一轮：
page_fuzzed_of_total = 已测试，共 { $total }
page_blocks_covered = 已运行的目标基本块：{ $percent }%
page_least_covered_files = 未覆盖基本块最多的文件：
page_time_per_round = { $time }（每轮）
page_trees = 可用的代码树：{ $names }
page_no_trees = 可用的代码树：管理员尚未配置
page_bug_count = 缺陷数：{ $count }
page_job_count = 作业数：{ $count }
page_waiting_count = 待发送：{ $count }
page_language_tag = zh-CN
page_tasks = 任务
page_bugs = 缺陷
page_events = 事件
page_nav_workers = 节点
page_other_language_code = en
page_other_language = English
page_sign_out = 退出
page_static_stage = 静态检查
page_reproducer_stage = 复现程序
page_regression_stage = 回归测试
page_check_log = 日志
page_not_run = 未运行。
page_muted = 已静音
page_timeline = 时间线
page_task = 任务
page_approve = 批准并创建合并请求
page_approve_unverified = 为未验证的补丁创建合并请求
page_conclusion = 结论
page_suggested_fix = 修复建议
page_pull_request = 合并请求
page_impact = 影响
page_priority_reasons = 优先级依据
page_regression_of = 回归自
page_note = 说明
page_cause_search = 二分定位：引入问题的提交
page_fix_search = 二分定位：修复提交
page_masking_search = 二分定位：只掩盖问题的提交
page_search_under_way = 正在进行的二分定位
page_older = 较早
page_newer = 较新
page_patch = 补丁
page_download = 下载
page_verification = 验证
page_rejected_patches = 被否决的补丁
page_patch_link = 查看补丁
page_crash_report = 崩溃报告
page_console_output = 控制台输出
page_crash_variants = 崩溃变体
page_reproducer = 复现程序
page_title_or_id = 标题或编号
page_subsystem_or_path = 子系统或路径
page_any_status = 全部状态
page_any_priority = 全部优先级
page_filter = 筛选
page_no_matching_bugs = 没有符合条件的缺陷。
page_older_bugs = 更早的缺陷
page_bug = 缺陷
page_event_causes = 起因链
page_task_id = 任务编号
page_bug_id = 缺陷编号
page_with_jobs = 包含作业
page_later_events = 之后的事件
page_what_to_test = 测试内容
page_sentence_example = 测试最新 linux-next 的 io_uring
page_make_plan = 生成计划
page_no_events = 没有事件。
page_discussion = 讨论
page_no_comments_yet = 还没有评论。
page_comment = 评论
page_shared_with = 共享给
page_withdraw = 撤销
page_user_id = 用户 ID
page_invite = 邀请
page_refusal_title = 无法完成
page_what_you_wrote = 你输入的内容
page_sign_in = 登录
page_your_token = 你的令牌
page_token_hint = 令牌由管理员签发：
page_default_mark = （默认）
page_cancel_task = 取消任务
page_choose_target = 你指的是哪一个？
page_full_output = 完整输出
page_out_of_reach = 无法覆盖的代码
page_retry = 重试
page_planning = 正在生成计划。首次使用的代码树需要先下载。
page_progress = 进度
page_waiting_for_worker = 等待工作节点
page_fuzzed = 已测试
page_programs_run = 已执行程序
page_edges_covered = 已覆盖的边
page_crashes = 崩溃次数
page_kernels_built = 已构建内核
page_edges_covered_over_time = 覆盖率随时间的变化
page_crashes_over_time = 崩溃次数随时间的变化
page_no_bugs_found = 尚未发现缺陷。
page_plan = 计划
page_tree = 代码树
page_revision = 版本
page_upstream = 上游
page_target = 目标
page_options = 配置项
page_system_calls = 系统调用
page_architecture = 架构
page_compiler = 编译器
page_detector = 检测器
page_engine = 引擎
page_fuzzing_time = 测试时长
page_ignored_words = 未识别的词
page_confirm_and_start = 确认并开始
page_start_heading = 要测试什么？
page_start_hint = 确认计划之后才会开始构建。
page_no_tasks_yet = 还没有任务。
page_older_tasks = 更早的任务
page_workers_and_queues = 节点与队列
page_queues = 队列
page_stage = 阶段
page_jobs_waiting = 等待
page_jobs_running = 运行
page_jobs_parked = 搁置
page_jobs_finished = 完成
page_jobs_failed = 失败
page_workers = 工作节点
page_last_heard_from = 最近活动
page_no_job = 无作业
page_no_workers = 过去一天没有节点处理过你的作业。
page_chats_and_subscribers = 会话与订阅
page_engine_choice = { $engine ->
        [auto] 自动选择
        [builtin] 内置引擎
        [both] 内置引擎和 syzkaller
       *[other] { $engine }
    }
page_filter_by_type = 类型：abaci.fix.*
page_event_source = { $source ->
        [cli] 命令行
        [intent] 意图解析
        [build] 构建
        [fuzz] 模糊测试
        [triage] 崩溃归类
        [bisect] 二分定位
        [fixmatch] 修复匹配
        [repair] 修复
        [notify] 通知
       *[other] { $source }
    }
page_needs_corrupted_image = 它需要损坏的文件系统镜像。
