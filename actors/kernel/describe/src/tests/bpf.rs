use abaci_process::Arch;

use super::*;

#[test]
fn helpers_get_their_arguments_from_their_tables() {
    let code = r#"
#include <linux/bpf.h>
#include <sys/syscall.h>
enum { RET_INTEGER, RET_PTR_TO_MAP_VALUE_OR_NULL, ARG_CONST_MAP_PTR, ARG_PTR_TO_MAP_KEY };
enum { ARG_PTR_TO_UNINIT_MEM, ARG_CONST_SIZE, ARG_PTR_TO_BTF_ID };
struct bpf_func_proto { int ret_type, arg1_type, arg2_type; };
const struct bpf_func_proto bpf_map_lookup_elem_proto = {
    .ret_type = RET_PTR_TO_MAP_VALUE_OR_NULL,
    .arg1_type = ARG_CONST_MAP_PTR,
    .arg2_type = ARG_PTR_TO_MAP_KEY,
};
const struct bpf_func_proto bpf_get_current_comm_proto = {
    .ret_type = RET_INTEGER, .arg1_type = ARG_PTR_TO_UNINIT_MEM, .arg2_type = ARG_CONST_SIZE,
};
const struct bpf_func_proto bpf_task_pt_regs_proto = {
    .ret_type = RET_INTEGER, .arg1_type = ARG_PTR_TO_BTF_ID,
};
SYSCALL_DEFINE3(bpf, int, command, void __user *, attributes, unsigned, size) { return 0; }
"#;
    let text = described_in("kernel/bpf", code).unwrap();
    for part in [
        "\tr1\tbpf_pass_map[1, fd_bpf_table]\n\tr2\tbpf_pass_memory[2]\n\
         \tcall\tbpf_call[BPF_FUNC_map_lookup_elem]\n\tresult\tbpf_keep_memory",
        "\tr1\tbpf_pass_memory[1]\n\tr2\tbpf_pass_size[2]\n",
        "define BPF_FUNC_get_current_comm 0x10",
    ] {
        assert!(text.contains(part), "{part:?} is not in\n{text}");
    }
    assert!(!text.contains("task_pt_regs"), "no step has a task to pass");
    let descriptions = Descriptions::parse(&text).unwrap();
    for call in [
        "bpf$load_filter",
        "bpf$attach_socket_hook",
        "bpf$load_two_functions",
        "bpf$load_types",
        "bpf$run",
    ] {
        assert!(descriptions.call(call).is_some(), "{call}");
    }
    let export = abaci_syzlang::Library::parse(&text).unwrap().export("bpf", Arch::X86_64);
    assert!(!export.descriptions.contains("bpf_instruction"), "syzkaller has its own");
}
