# Why a described call is left out.
syzlang_unknown_constant = 常量 { $name } 不存在
syzlang_call_needs_syzkaller = 只有 syzkaller 能调用 { $call }
syzlang_length_range_reversed = 长度范围的下限大于上限
syzlang_length_too_large = 长度超过 { $limit }
