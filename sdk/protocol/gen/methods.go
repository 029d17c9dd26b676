package main

import (
	"fmt"
	"strings"
)

// emitServerMessages returns the source of a value for each notification and server request.
func (g *generator) emitServerMessages() string {
	var notifications, experimental, requests strings.Builder
	for _, branch := range g.schema["ServerNotification"].OneOf {
		name, params := parseMessageBranch(branch)
		fmt.Fprintf(&notifications, "%sEvent = Notification[%s]{Name: %q", toPascalCase(name), g.emitDefinition(params), name)
		if g.isExperimental(name) {
			notifications.WriteString(", Experimental: true")
			fmt.Fprintf(&experimental, "%q,\n", name)
		}
		notifications.WriteString("}\n")
	}
	for _, branch := range g.schema["ServerRequest"].OneOf {
		name, params := parseMessageBranch(branch)
		response := strings.TrimSuffix(params, "Params") + "Response"
		fmt.Fprintf(&requests, "%s = ServerRequest[%s, %s]{Name: %q}\n",
			toPascalCase(name), g.emitDefinition(params), g.emitDefinition(response), name)
	}
	return fmt.Sprintf(serverMessagesTemplate, &notifications, &requests, &experimental)
}

const serverMessagesTemplate = `
// Notifications to a client.
var (
%s)

// Requests to a client.
var (
%s)

// ExperimentalNotifications are sent only to clients with the experimentalApi capability.
var ExperimentalNotifications = []string{
%s}
`

func parseMessageBranch(branch *node) (method, params string) {
	return branch.Properties["method"].Names()[0], branch.Properties["params"].RefName()
}

func (g *generator) isExperimental(notification string) bool {
	for _, entry := range experimentalNotifications {
		if entry == notification || strings.HasSuffix(entry, "/") && strings.HasPrefix(notification, entry) {
			g.usedExceptions[entry] = true
			return true
		}
	}
	return false
}
