vm_kernel_does_not_boot = the kernel does not boot: { $output }
vm_guest_reset_during_boot = the kernel does not boot: the guest reset itself
vm_boot_timed_out = the guest was silent: it did not answer within { $seconds } s of its start
vm_second_boot_failed = a kernel that had booted failed to boot again: { $reason }
vm_second_boot_failed_cure = run again when the host is less busy
vm_setting_refused = the guest's kernel refused to set { $path } to { $value }
vm_setting_refused_cure = remove the option that locks or limits that setting from the base configuration
vm_executor_does_not_compile = the guest's executor does not compile: { $output }
vm_executor_does_not_compile_cure = install the static C library; on Debian: apt-get install { $package }
vm_qemu_failed = QEMU failed: { $error }
vm_qemu_failed_cure = check the host's free memory and temporary space, and run `abaci doctor`
vm_qemu_crashed_cure = run again; if QEMU keeps crashing, install a newer one

syzkaller_login_file_missing = syzkaller's guests need { $missing } for { $arch }, and { $root } has none
syzkaller_install_login_packages = on Debian: apt-get install { $packages }
syzkaller_unpack_login_packages = unpack the { $debian_arch } packages { $packages } and their libraries in a directory, and set syzkaller.roots.{ $arch } to it
syzkaller_checkout_not_built = { $root } is not a built syzkaller checkout: it has no { $missing }
syzkaller_checkout_not_built_cure = build it as { $guide } says, and give the top of the checkout
syzkaller_not_built_for_arch = syzkaller is not built for { $arch }: { $path }: { $error }
syzkaller_not_built_for_arch_cure = build it with TARGETARCH={ $debian_arch }, as { $guide } says
syzkaller_tool_not_built = { $path } is not built
syzkaller_no_free_port = no port is free for syz-manager: { $error }
syzkaller_no_free_port_cure = check the loopback interface
vm_kmemleak_is_off = kmemleak does not work in the guest, so no leak could be found
vm_kmemleak_is_off_cure = give the guests more memory, or raise CONFIG_DEBUG_KMEMLEAK_MEM_POOL_SIZE in a file for --config
