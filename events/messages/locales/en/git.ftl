# Repositories and the git store.

git_invalid_location = { $repo } is not a repository
git_invalid_location_cure = give a path or a URL
git_url_has_credentials = the repository's URL holds credentials, which would stay in the log permanently
git_url_has_credentials_cure = leave them out, and use a git credential helper or an SSH key
git_cannot_compare = cannot compare { $old } with { $new } in { $checkout }: { $reason }
git_cannot_compare_cure = give a git checkout that has both revisions
git_cannot_read_repository = cannot read the repository { $repo }: { $reason }
git_give_top_directory = give the top directory of a git repository on this host
git_check_remote = check the path or URL, and that `git ls-remote` reaches it without a prompt
git_cannot_fetch = cannot fetch { $commit } from { $repo }: { $reason }
git_cannot_fetch_cure = check that the repository can be reached from this host and still has the commit
git_unknown_revision = { $repo } has no branch, tag or commit { $revision }
git_name_repository_with_commits = name a repository that has commits
git_name_existing_branch = name one that exists; its branches are { $branches }
git_name_existing_branch_and_more = name one that exists; its branches are { $branches } and more
git_failed = git failed: { $reason }
git_commit_not_listed = it does not list { $commit }
git_run_fsck = check { $path } with `git fsck`
git_delete_store = delete { $path }, which is only a cache, and run again
git_no_history = { $directory } has no git history, and so no revision { $revision }
git_no_history_cure = leave out the revision, or give a git repository
git_nested_repository = { $directory } is not a git repository, but { $inner } inside it is, so the files there would be left out
git_nested_repository_cure = move that .git away, or commit the whole tree to one repository

# Why a patch, a backport or a revert cannot be applied.

git_patch_does_not_apply = the patch does not apply: { $reason }
git_too_many_mails = it has { $count } mails, and the limit is { $limit }
git_patch_has_no_diff = it holds no diff
git_patch_changes_nothing = it changes nothing
git_change_is_empty = it changes nothing in this tree
git_change_conflicts = it conflicts in { $files }

# The library of accepted fixes.

patterns_library_unusable = the pattern library in { $directory } cannot be used: { $error }
patterns_library_unusable_cure = delete that directory, and run `abaci patterns build` again

# The demo's repository.

demo_cannot_read_tarball = cannot read the kernel source { $tarball }: { $error }
demo_repository = the demo's repository
demo_cannot_import = cannot import the kernel source into git: { $reason }
demo_cannot_import_cure = check that it is a whole .tar.xz of Linux, and that the disk has room
demo_bad_tarball = it is cut short, or it is not Linux
demo_invalid_scenario = the scenario is not valid: { $problem }
demo_invalid_scenario_cure = correct the scenario
demo_unknown_branch = no branch { $name }
demo_unknown_feature = no feature { $name }
git_download_broke = the download from { $repo } broke { $attempts } times: { $reason }
git_download_broke_cure = try again, or clone the repository yourself and give its path
git_partial_clone = { $repo } is a partial clone, so its files must come from its remote: { $reason }
git_partial_clone_cure = make the remote reachable from this host, or give a full clone
git_no_base = the tree shares no commit with upstream, and no upstream commit has half of its first files
git_no_base_cure = give --base with the upstream release that the tree was made from
git_backport_conflicts = { $commit } conflicts in { $files }
git_backport_conflicts_cure = leave it out, or give --skip-conflicts and backport it by hand
git_branch_not_created = cannot create the branch { $branch } in { $repo }: { $reason }
git_branch_not_created_cure = give a valid name that no branch has yet
git_series_lacks_patch = patch { $number }/{ $total } is missing
git_series_number_twice = two different patches have the number { $number }/{ $total }
git_series_has_no_base = the two ends of the range have no common history
git_series_is_empty = the range has no commits
git_series_too_long = the range has more than { $limit } commits
git_series_range_cure = give a range BASE..TIP of 1 to { $limit } commits, in a clone that has their history
