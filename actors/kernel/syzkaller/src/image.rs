//! The files that let syz-manager log in to a guest: a shell, an SSH server, and their libraries.

use abaci_messages::message;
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

/// The tools that syz-manager needs on the host to log in to a guest.
pub const LOGIN_TOOLS: [Tool; 2] =
    [tool("ssh", "openssh-client"), tool("ssh-keygen", "openssh-client")];

/// Each program's path in the guest, and its Debian package. The last two serve the new (SFTP) and
/// old protocols of `scp`. Without them, syz-manager reboots guests for ever and prints no error.
const PROGRAMS: [(&str, &str); 4] = [
    ("bin/busybox", "busybox-static"),
    ("usr/sbin/dropbear", "dropbear-bin"),
    ("usr/lib/sftp-server", "openssh-sftp-server"),
    ("usr/bin/scp", "openssh-client"),
];

/// The guest's `/login` script. The executor runs it after mounting the kernel's file systems and
/// loading the modules. QEMU's user network forwards the host's port to 10.0.2.15.
///
/// One kind of socket address holds an NFC device's id. syzkaller disables every call that takes
/// any address, io_uring's submissions among them, unless it can open the node that gives such ids.
const LOGIN_SCRIPT: &str = "#!/bin/busybox sh
/bin/busybox --install -s /bin
ifconfig eth0 10.0.2.15 up
[ -e /dev/virtual_nci ] || ln -s null /dev/virtual_nci
dropbear -R -s
while :; do sleep 86400; done
";

/// The login programs and their libraries for one architecture, to be added to a guest's image.
pub struct LoginFiles {
    files: BTreeMap<String, Vec<u8>>,
}

impl LoginFiles {
    /// Collects the files from `root`, which is either `/` or a directory in which the packages of
    /// another architecture are unpacked.
    pub fn gather(root: &Path, arch: Arch) -> Result<Self> {
        let mut login = Self { files: BTreeMap::new() };
        let cure = || {
            let packages = PROGRAMS.map(|(_, package)| package).join(" ");
            match arch.is_native() {
                true => message!(syzkaller_install_login_packages, packages),
                false => message!(
                    syzkaller_unpack_login_packages,
                    packages,
                    debian_arch = arch.debian_name(),
                    arch = arch.name()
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
                    let cause =
                        message!(syzkaller_login_file_missing, missing, arch = arch.name(), root);
                    Error::new(cause, cure())
                },
            )?;
        }
        Ok(login)
    }

    /// Adds the first file in `places` that is built for `arch`, and the libraries that it needs.
    /// The error is the name of a missing file.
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

    /// The archive that is appended to the kernel's own initramfs.
    pub(crate) fn archive(mut self, public_key: Vec<u8>, executor: Vec<u8>) -> Result<Vec<u8>> {
        let server = self.files.get(PROGRAMS[2].0).cloned().unwrap_or_default();
        let login = LOGIN_SCRIPT.replace("dropbear", "/usr/sbin/dropbear");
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

/// Resolves `path` under `root`. An absolute symlink target is also taken as relative to `root`.
fn within(root: &Path, path: &str) -> PathBuf {
    let path = root.join(path);
    let target = fs::read_link(&path).ok();
    target.and_then(|it| Some(root.join(it.strip_prefix("/").ok()?))).unwrap_or(path)
}

/// The path of a program's ELF interpreter, and the names of its shared libraries.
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
        let mut login = LoginFiles { files: BTreeMap::new() };
        let [own, other] =
            if Arch::X86_64.is_native() { Arch::ALL } else { [Arch::Arm64, Arch::X86_64] };
        login.add("/".as_ref(), own, "bin/sh", vec!["absent".into(), "bin/sh".into()]).unwrap();
        assert!(login.files.contains_key("lib/libc.so.6"), "{:?}", login.files.keys());
        assert!(login.files.keys().any(|path| path.contains("/ld-linux")));
        let error = LoginFiles::gather("/".as_ref(), other).err().unwrap();
        assert!(error.cause.to_string().contains("busybox"));
        assert!(error.cure.to_string().contains("syzkaller.roots"));
    }
}
