forge_bad_project = a forge's project and fork are written as owner/name
forge_fork_needs_push = a forge with a fork also needs the setting push, which is the fork's git address
forge_bad_api_setting = a forge's api is an HTTP URL, with no password or query
forge_bad_api_url = the forge's api is not an HTTP URL
forge_bad_reply = the forge's reply is not in the format of its API
forge_unreachable = the forge cannot be reached: { $error }
forge_http_status = the forge answered { $status }: { $body }
