//! The supported target architectures and compilers.

use std::process::Command;

use crate::{
    Error, Result,
    child::{Cancel, run},
    tools::{self, Tool},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arch {
    #[default]
    X86_64,
    Arm64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compiler {
    #[default]
    Gcc,
    Clang,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Platform {
    pub arch: Arch,
    pub compiler: Compiler,
}

impl Arch {
    pub const ALL: [Self; 2] = [Self::X86_64, Self::Arm64];

    /// The architecture's name, as kbuild's `ARCH` variable takes it.
    pub fn name(self) -> &'static str {
        self.either("x86_64", "arm64")
    }

    /// The name that Debian and syzkaller use for the architecture.
    pub fn debian_name(self) -> &'static str {
        self.either("amd64", "arm64")
    }

    /// The architecture's directory under `arch/`.
    pub fn directory(self) -> &'static str {
        self.either("x86", "arm64")
    }

    pub fn triplet(self) -> &'static str {
        self.either("x86_64-linux-gnu", "aarch64-linux-gnu")
    }

    /// The make target of the kernel image, which is also its file name under `arch/*/boot`.
    pub fn image(self) -> &'static str {
        self.either("bzImage", "Image.gz")
    }

    pub fn is_native(self) -> bool {
        self.triplet().starts_with(std::env::consts::ARCH)
    }

    /// The gcc for this architecture. It builds guest programs even if clang builds the kernel.
    pub fn gcc(self) -> Tool {
        if self.is_native() { tools::GCC } else { self.either(tools::GCC_X86, tools::GCC_ARM64) }
    }

    pub fn qemu(self) -> Tool {
        self.either(tools::QEMU, tools::QEMU_ARM64)
    }

    /// Returns the argument that belongs to this architecture.
    pub fn either<T>(self, x86_64: T, arm64: T) -> T {
        match self {
            Self::X86_64 => x86_64,
            Self::Arm64 => arm64,
        }
    }
}

impl Platform {
    /// The tools that a kernel build needs in addition to [`tools::KBUILD`].
    pub fn tools(self) -> Vec<Tool> {
        let clang = (self.compiler == Compiler::Clang).then_some(tools::CLANG);
        [self.arch.gcc()].into_iter().chain(clang).collect()
    }

    pub fn compiler_name(self) -> &'static str {
        self.tools().pop().unwrap_or(tools::GCC).name
    }

    /// The compiler's and linker's versions.
    pub fn toolchain(self, cancel: &Cancel) -> Result<String> {
        let version = |program: &str| {
            let text = run(Command::new(program).arg("--version"), b"", cancel)?.text();
            Ok::<_, Error>(text.lines().next().unwrap_or(program).to_owned())
        };
        Ok(format!(
            "{}; {}",
            version(self.compiler_name())?,
            version(&format!("{}ld", self.cross_prefix()))?
        ))
    }

    /// The `CROSS_COMPILE` prefix of the binutils programs. It is empty for a native build.
    pub fn cross_prefix(self) -> String {
        if self.arch.is_native() { String::new() } else { format!("{}-", self.arch.triplet()) }
    }

    pub fn make_variables(self) -> Vec<String> {
        let cross =
            (!self.arch.is_native()).then(|| format!("CROSS_COMPILE={}", self.cross_prefix()));
        let clang = (self.compiler == Compiler::Clang).then(|| "CC=clang".into());
        [Some(format!("ARCH={}", self.arch.name())), cross, clang].into_iter().flatten().collect()
    }

    /// Compiler flags for the code under test. They turn off inlining, so that a stack trace names
    /// the faulty function rather than its caller.
    pub fn target_flags(self) -> &'static str {
        match self.compiler {
            Compiler::Gcc => {
                "-fno-inline-small-functions -fno-inline-functions -fno-inline-functions-called-once"
            }
            Compiler::Clang => "-fno-inline-functions",
        }
    }

    /// The suffix that gives each platform its own build directory.
    pub fn directory_suffix(self) -> String {
        let clang = if self.compiler == Compiler::Clang { "-clang" } else { "" };
        format!("{}{clang}", self.arch.either("", "-arm64"))
    }
}
