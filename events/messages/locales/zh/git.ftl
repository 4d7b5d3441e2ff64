# Repositories and the git store.

git_invalid_location = { $repo } 不是有效的仓库地址
git_invalid_location_cure = 请提供路径或 URL
git_url_has_credentials = 仓库 URL 中含有凭据，它们会永久留在事件日志中
git_url_has_credentials_cure = 请去掉凭据，改用 git 凭据助手或 SSH 密钥
git_cannot_compare = 无法在 { $checkout } 中比较 { $old } 与 { $new }：{ $reason }
git_cannot_compare_cure = 请提供同时包含这两个版本的 git 工作目录
git_cannot_read_repository = 无法读取仓库 { $repo }：{ $reason }
git_give_top_directory = 请提供本机上某个 git 仓库的顶层目录
git_check_remote = 请检查路径或 URL，并确认 `git ls-remote` 无需交互即可访问
git_cannot_fetch = 无法从 { $repo } 获取 { $commit }：{ $reason }
git_cannot_fetch_cure = 请确认本机能访问该仓库，且仓库中仍有该提交
git_unknown_revision = { $repo } 中没有名为 { $revision } 的分支、标签或提交
git_name_repository_with_commits = 请指定一个含有提交的仓库
git_name_existing_branch = 请指定已有的版本；该仓库的分支有 { $branches }
git_name_existing_branch_and_more = 请指定已有的版本；该仓库的分支有 { $branches } 等
git_failed = git 执行失败：{ $reason }
git_commit_not_listed = 未列出提交 { $commit }
git_run_fsck = 请用 `git fsck` 检查 { $path }
git_delete_store = 请删除 { $path }（它只是缓存），然后重新运行
git_no_history = { $directory } 没有 git 历史，因此没有版本 { $revision }
git_no_history_cure = 请不要指定版本，或改为提供 git 仓库
git_nested_repository = { $directory } 不是 git 仓库，但其中的 { $inner } 是独立的仓库，那里的文件会被遗漏
git_nested_repository_cure = 请移走该 .git，或将整个代码树提交到同一个仓库

# Why a patch, a backport or a revert cannot be applied.

git_patch_does_not_apply = 补丁无法应用：{ $reason }
git_too_many_mails = 其中有 { $count } 封邮件，上限为 { $limit } 封
git_patch_has_no_diff = 其中没有 diff
git_patch_changes_nothing = 没有产生任何改动
git_change_is_empty = 在此代码树上没有产生任何改动
git_change_conflicts = 在 { $files } 中有冲突

# The library of accepted fixes.

patterns_library_unusable = { $directory } 中的修复模式库无法使用：{ $error }
patterns_library_unusable_cure = 请删除该目录，然后重新运行 `abaci patterns build`

# The demo's repository.

demo_cannot_read_tarball = 无法读取内核源码 { $tarball }：{ $error }
demo_repository = 演示仓库
demo_cannot_import = 无法将内核源码导入 git：{ $reason }
demo_cannot_import_cure = 请确认它是完整的 Linux .tar.xz 源码包，且磁盘空间充足
demo_bad_tarball = 源码包不完整，或不是 Linux 源码
demo_invalid_scenario = 场景无效：{ $problem }
demo_invalid_scenario_cure = 请修正该场景
demo_unknown_branch = 没有分支 { $name }
demo_unknown_feature = 没有特性 { $name }
git_download_broke = 从 { $repo } 下载时中断了 { $attempts } 次：{ $reason }
git_download_broke_cure = 请重试，或自行克隆该仓库后给出其路径
git_partial_clone = { $repo } 是部分克隆，其文件须从远端获取：{ $reason }
git_partial_clone_cure = 请让本机能访问该远端，或给出完整的克隆
git_no_base = 该代码树与上游没有共同的提交，上游也没有哪个提交包含它最初文件的一半
git_no_base_cure = 请用 --base 给出该代码树所基于的上游版本
git_backport_conflicts = { $commit } 在 { $files } 中有冲突
git_backport_conflicts_cure = 请去掉该提交，或加上 --skip-conflicts 后手工回合它
git_branch_not_created = 无法在 { $repo } 中创建分支 { $branch }：{ $reason }
git_branch_not_created_cure = 请给出一个合法且尚未被占用的分支名
git_series_lacks_patch = 缺少补丁 { $number }/{ $total }
git_series_number_twice = 有两个不同的补丁编号都是 { $number }/{ $total }
git_series_has_no_base = 提交范围的两端没有共同的历史
git_series_is_empty = 提交范围内没有提交
git_series_too_long = 提交范围内的提交超过 { $limit } 个
git_series_range_cure = 请给出包含 1 到 { $limit } 个提交的范围 BASE..TIP，且克隆中要有这些提交的历史
