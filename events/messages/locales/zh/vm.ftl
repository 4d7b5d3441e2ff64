vm_kernel_does_not_boot = 内核无法启动：{ $output }
vm_guest_reset_during_boot = 内核无法启动：虚拟机自行复位了
vm_boot_timed_out = 虚拟机无响应：启动后 { $seconds } 秒内没有应答
vm_second_boot_failed = 曾经启动成功的内核未能再次启动：{ $reason }
vm_second_boot_failed_cure = 请在主机负载较低时重试
vm_setting_refused = 虚拟机的内核拒绝将 { $path } 设为 { $value }
vm_setting_refused_cure = 请从基础配置中去掉锁定或限制该设置的选项
vm_executor_does_not_compile = 虚拟机的执行器编译失败：{ $output }
vm_executor_does_not_compile_cure = 请安装静态 C 库；在 Debian 上运行：apt-get install { $package }
vm_qemu_failed = QEMU 运行失败：{ $error }
vm_qemu_failed_cure = 请检查主机的可用内存和临时目录空间，并运行 `abaci doctor`
vm_qemu_crashed_cure = 请重试；如果 QEMU 反复崩溃，请安装更新的版本

syzkaller_login_file_missing = syzkaller 的虚拟机需要 { $arch } 架构的 { $missing }，但 { $root } 下没有
syzkaller_install_login_packages = 在 Debian 上运行：apt-get install { $packages }
syzkaller_unpack_login_packages = 请将 { $debian_arch } 软件包 { $packages } 及其依赖库解压到一个目录，并将 syzkaller.roots.{ $arch } 设为该目录
syzkaller_checkout_not_built = { $root } 不是已构建的 syzkaller 源码目录：缺少 { $missing }
syzkaller_checkout_not_built_cure = 请按照 { $guide } 构建，并指定源码的顶层目录
syzkaller_not_built_for_arch = syzkaller 尚未针对 { $arch } 构建：{ $path }：{ $error }
syzkaller_not_built_for_arch_cure = 请按照 { $guide }，使用 TARGETARCH={ $debian_arch } 构建
syzkaller_tool_not_built = { $path } 尚未构建
syzkaller_no_free_port = 没有可供 syz-manager 使用的空闲端口：{ $error }
syzkaller_no_free_port_cure = 请检查回环网络接口
vm_kmemleak_is_off = 虚拟机中的 kmemleak 未能工作，因此无法发现内存泄漏
vm_kmemleak_is_off_cure = 给虚拟机更多内存，或在 --config 指定的文件中调大 CONFIG_DEBUG_KMEMLEAK_MEM_POOL_SIZE
