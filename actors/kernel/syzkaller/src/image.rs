//! The files that let syz-manager log in to a guest: a shell, an SSH server, and their libraries.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use abaci_process::{
    Arch, Error, Result,
    tools::{Tool, tool},
};
use object::{Object, read::elf::ElfFile64};

/// What the host needs, beyond what goes into the image.
pub const LOGIN_TOOLS: [Tool; 2] =
    [tool("ssh", "openssh-client"), tool("ssh-keygen", "openssh-client")];

/// Each program's path in the guest, and its Debian package. The last two are for `scp`, in its
/// new protocol and its old. Without them syz-manager reboots guests for ever, and says nothing.
const PROGRAMS: [(&str, &str); 4] = [
    ("bin/busybox", "busybox-static"),
    ("usr/sbin/dropbear", "dropbear-bin"),
    ("usr/lib/sftp-server", "openssh-sftp-server"),
    ("usr/bin/scp", "openssh-client"),
];

/// The executor has mounted the kernel's file systems and loaded the modules by now. The address
/// is the one that QEMU's user network forwards the host's port to.
const LOGIN: &str = "#!/bin/busybox sh
/bin/busybox --install -s /bin
ifconfig eth0 10.0.2.15 up
dropbear -R -s
while :; do sleep 86400; done
";

/// Programs of one architecture for a guest's image.
pub struct Login {
    files: BTreeMap<String, Vec<u8>>,
}

impl Login {
    /// `root` is this host's own, or a directory with the packages of another architecture
    /// unpacked in it.
    pub fn gather(root: &Path, arch: Arch) -> Result<Self> {
        let mut login = Self { files: BTreeMap::new() };
        let cure = || {
            let packages = PROGRAMS.map(|(_, package)| package).join(" ");
            match arch.is_native() {
                true => format!("on Debian: apt-get install {packages}"),
                false => format!(
                    "unpack the {0} packages {packages} and their libraries in a directory, and \
                     set syzkaller.roots.{1} to it",
                    arch.debian_name(),
                    arch.name()
                ),
            }
        };
        for (path, _) in PROGRAMS {
            let name = path.rsplit('/').next().unwrap_or_default();
            let places = [
                "bin",
                "usr/bin",
                "sbin",
                "usr/sbin",
                "usr/lib/openssh",
                "usr/libexec/openssh",
                "usr/lib/ssh",
            ];
            login.add(root, arch, path, places.map(|it| format!("{it}/{name}")).into()).map_err(
                |missing| {
                    let cause = format!(
                        "syzkaller's guests need {missing} for {}, and {} has none",
                        arch.name(),
                        root.display()
                    );
                    Error::new(cause, cure())
                },
            )?;
        }
        Ok(login)
    }

    /// Adds the first of `places` that is for `arch`, and what it is linked against.
    fn add(
        &mut self,
        root: &Path,
        arch: Arch,
        path: &str,
        places: Vec<String>,
    ) -> std::result::Result<(), String> {
        let wanted = arch.either(object::Architecture::X86_64, object::Architecture::Aarch64);
        let is_native = |bytes: &Vec<u8>| {
            object::File::parse(&**bytes).is_ok_and(|it| it.architecture() == wanted)
        };
        let bytes = places.iter().filter_map(|it| fs::read(within(root, it)).ok()).find(is_native);
        let bytes = bytes.ok_or_else(|| path.rsplit('/').next().unwrap_or_default().to_owned())?;
        let needed = needed(&bytes).unwrap_or_default();
        self.files.insert(path.into(), bytes);
        for library in needed {
            let name = library.rsplit('/').next().unwrap_or_default();
            let directories = [format!("lib/{}", arch.triplet()), "lib64".into(), "lib".into()];
            let places = directories
                .iter()
                .flat_map(|it| [format!("{it}/{name}"), format!("usr/{it}/{name}")]);
            let path = library.strip_prefix('/').map_or(format!("lib/{name}"), str::to_owned);
            if !self.files.contains_key(&path) {
                self.add(root, arch, &path, places.collect())?;
            }
        }
        Ok(())
    }

    /// All that is added to the kernel's own initramfs.
    pub(crate) fn archive(mut self, public_key: Vec<u8>, executor: Vec<u8>) -> Result<Vec<u8>> {
        let server = self.files.get(PROGRAMS[2].0).cloned().unwrap_or_default();
        let login = LOGIN.replace("dropbear", "/usr/sbin/dropbear");
        let files = [
            ("login", login.into()),
            ("syz-executor", executor),
            ("usr/libexec/sftp-server", server),
            ("etc/passwd", b"root:x:0:0::/root:/bin/sh\n".into()),
            ("etc/dropbear/.keep", Vec::new()),
            ("root/.ssh/authorized_keys", public_key),
        ];
        self.files.extend(files.map(|(path, bytes)| (path.to_owned(), bytes)));
        abaci_vm::image::archive(self.files)
    }
}

/// A link with an absolute target means a file under `root`, and not the host's.
fn within(root: &Path, path: &str) -> PathBuf {
    let path = root.join(path);
    let target = fs::read_link(&path).ok();
    target.and_then(|it| Some(root.join(it.strip_prefix("/").ok()?))).unwrap_or(path)
}

/// A program's interpreter, by its path, and its libraries, by their names.
fn needed(program: &[u8]) -> Option<Vec<String>> {
    use object::ObjectSection;

    const DT_NEEDED: u64 = 1;
    let file = ElfFile64::<object::Endianness>::parse(program).ok()?;
    let section = |name| file.section_by_name(name)?.data().ok();
    let text = |bytes: &[u8]| {
        Some(String::from_utf8_lossy(bytes.split(|it| *it == 0).next()?).into_owned())
    };
    let (names, words) = (section(".dynstr")?, section(".dynamic")?.as_chunks::<8>().0);
    let entries = words.chunks_exact(2).map(|entry| [entry[0], entry[1]].map(u64::from_le_bytes));
    let libraries = entries.filter(|[tag, _]| *tag == DT_NEEDED);
    let libraries = libraries.filter_map(|[_, at]| text(names.get(at as usize..)?));
    Some(section(".interp").and_then(text).into_iter().chain(libraries).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_comes_with_its_loader_and_libraries_and_only_for_its_architecture() {
        let mut login = Login { files: BTreeMap::new() };
        let [own, other] =
            if Arch::X86_64.is_native() { Arch::ALL } else { [Arch::Arm64, Arch::X86_64] };
        login.add("/".as_ref(), own, "bin/sh", vec!["absent".into(), "bin/sh".into()]).unwrap();
        assert!(login.files.contains_key("lib/libc.so.6"), "{:?}", login.files.keys());
        assert!(login.files.keys().any(|path| path.contains("/ld-linux")));
        let error = Login::gather("/".as_ref(), other).err().unwrap();
        assert!(error.cause.contains("busybox") && error.cure.contains("syzkaller.roots"));
    }
}
