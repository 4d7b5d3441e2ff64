forge_bad_project = 代码托管平台的 project 和 fork 须写成 owner/name
forge_fork_needs_push = 设置了 fork 的代码托管平台还需要 push，即该 fork 的 git 地址
forge_bad_api_setting = 代码托管平台的 api 须为 HTTP URL，且不含密码和查询参数
forge_bad_api_url = 代码托管平台的 api 不是 HTTP URL
forge_bad_reply = 代码托管平台的响应不符合其 API
forge_unreachable = 无法连接代码托管平台：{ $error }
forge_http_status = 代码托管平台返回 { $status }：{ $body }
