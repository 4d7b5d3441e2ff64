# Why a target has nothing to fuzz.
describe_not_compiled = nothing in { $paths } is compiled with this configuration
describe_no_interface = { $paths } has no file, socket or system call that a program could use
describe_compiler_failed = cannot get the constants and types of { $paths } from the compiler: { $reason }

# Progress while descriptions are derived.
describe_whole_module = { $path } and the rest of its module
describe_reading_files = Reading the { $count } C { $count ->
        [one] file
       *[other] files
    } of { $target }
describe_image_left_out = The disk image { $name } is left out, because { $program } did not make it: { $reason }
describe_image_too_large = it has more than { $limit } KB of data
describe_round_answered = The compiler has answered round { $round } of the questions about { $target }
