//! What old kernels need under today's compilers, on every host.

use abaci_git::{Hash, Store};
use abaci_process::Result;

use crate::KernelVersion;

/// A mainline commit that the build tools of older kernels need.
struct BuildFix {
    commit: &'static str,
    directory: &'static str,
    /// The first release that has the commit.
    released_in: KernelVersion,
}

const BUILD_FIXES: [BuildFix; 2] = [
    // gcc 12 finds a use after free in libsubcmd, which objtool builds with -Werror.
    BuildFix {
        commit: "52a9dab6d892",
        directory: "tools/lib/subcmd",
        released_in: KernelVersion([5, 17, 0]),
    },
    // binutils 2.36 leaves out an empty symbol table, and objtool then fails.
    BuildFix {
        commit: "1d489151e9f9",
        directory: "tools/objtool",
        released_in: KernelVersion([5, 11, 0]),
    },
];
/// Linux has had libsubcmd and UBSAN since this release, and objtool since the next.
const FIRST_AFFECTED: KernelVersion = KernelVersion([4, 5, 0]);
/// Before this release, UBSAN's handlers do not fit new compilers, and it reports errors during a
/// normal boot.
const UBSAN_TRUSTED_SINCE: KernelVersion = KernelVersion([5, 3, 0]);

pub(crate) fn distrusts_ubsan(version: KernelVersion) -> bool {
    (FIRST_AFFECTED..UBSAN_TRUSTED_SINCE).contains(&version)
}

/// The diffs of the build fixes that a kernel of this version may lack. ABACI ships no kernel source,
/// so a fix is left out unless the store has its commit or a backport of it.
pub(crate) fn build_fixes(store: &Store, version: KernelVersion) -> Result<Vec<Vec<u8>>> {
    let mut diffs = Vec::new();
    // The release candidates have the version of their release, and the first ones lack the fix.
    for fix in BUILD_FIXES.iter().filter(|it| (FIRST_AFFECTED..=it.released_in).contains(&version))
    {
        if let Some(commit) = find(store, fix)? {
            diffs.push(store.diff(commit, 3)?.into_bytes());
        }
    }
    Ok(diffs)
}

fn find(store: &Store, fix: &BuildFix) -> Result<Option<Hash>> {
    if let Some(commit) = store.resolve_prefix(fix.commit.as_bytes())? {
        return Ok(Some(commit));
    }
    // A backport's marker has the whole hash, and a `Fixes:` tag has only twelve digits.
    let marker = format!("--grep={}[0-9a-f]", fix.commit);
    let search = ["rev-list", "-1", "--all", "--since=2021-01-01", &marker, "--", fix.directory];
    Ok(store.read(&search)?.trim().parse().ok())
}

#[cfg(test)]
mod tests {
    use abaci_git::testing::Sample;

    use crate::{KernelSpec, build_overrides};

    #[test]
    fn an_old_kernel_gets_the_backported_build_fix_and_no_ubsan() {
        let sample = Sample::new();
        let release = |level: u32| {
            sample
                .commit("release", &[("Makefile", &format!("VERSION = 5\nPATCHLEVEL = {level}\n"))])
        };
        let commits = [2, 10, 18].map(release);
        let marker = format!("libsubcmd: fix\n\ncommit 52a9dab6d892{} upstream.", "0".repeat(28));
        sample.commit(&marker, &[("tools/lib/subcmd/util.h", "fixed\n")]);
        let specs = commits.map(|commit| KernelSpec {
            overrides: build_overrides(&sample.store, &[], commit).unwrap(),
            ..KernelSpec::default()
        });
        let found =
            specs.map(|it| (it.overrides.patches.len(), it.fragment().contains("CONFIG_UBSAN=y")));
        assert_eq!(found, [(1, false), (1, true), (0, true)]);
    }
}
