# Why a target has nothing to fuzz.
describe_not_compiled = 在此配置下，{ $paths } 中没有任何代码被编译
describe_no_interface = { $paths } 没有可供程序使用的文件、套接字或系统调用
describe_compiler_failed = 无法通过编译器查询 { $paths } 的常量和类型：{ $reason }

# Progress while descriptions are derived.
describe_whole_module = { $path } 及其所在模块的其余部分
describe_reading_files = 正在读取 { $count } 个 C 文件：{ $target }
describe_image_left_out = 已略过磁盘镜像 { $name }，因为 { $program } 未能生成它：{ $reason }
describe_image_too_large = 它的数据超过 { $limit } KB
describe_round_answered = 编译器已完成第 { $round } 轮查询：{ $target }
