# Why a described call is left out.
syzlang_unknown_constant = there is no constant { $name }
syzlang_call_needs_syzkaller = only syzkaller can make { $call }
syzlang_length_range_reversed = a length range has its minimum above its maximum
syzlang_length_too_large = a length is over { $limit }
