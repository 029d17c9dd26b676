package services

// IsBuiltInTool reports whether the agent has a tool of this name outside any namespace.
// A client's dynamic tool must not use such a name.
//
// Do not add the names of new tools: a client that already has a tool of that name would be rejected.
func IsBuiltInTool(name string) bool {
	switch name {
	case "exec_command", "write_stdin", "apply_patch", "update_plan", "view_image",
		"request_user_input", "request_permissions", "tool_search", "web_search",
		"create_goal", "get_goal", "update_goal",
		"spawn_agent", "send_input", "wait_agent", "close_agent", "resume_agent",
		"list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource":
		return true
	}
	return false
}
