package router_test

import (
	"testing"

	"spindle/core/router"
	"spindle/internal/assert"
	"spindle/sdk/control"
	"spindle/sdk/protocol"
)

func buildTable(t *testing.T, methods ...control.Method) *router.Table[string] {
	t.Helper()
	table, err := router.Build([]router.Registration[string]{{Plugin: new("plugin"), Manifest: control.Manifest{Methods: methods}}})
	assert.NoError(t, err)
	return table
}

func TestSelectSlot_Scopes(t *testing.T) {
	table := buildTable(t, control.Method{Name: "plugin/process", Scope: "process:id"},
		control.Method{Name: "plugin/note", Scope: "note:id"})
	for _, c := range []struct {
		method, params string
		expected       router.Slot
	}{
		{"thread/start", `{}`, router.Slot{}},
		{"config/read", `{}`, router.Slot{Key: "global:config", Shared: true}},
		{"thread/resume", `{"threadId":"t","path":"/p"}`, router.Slot{Key: "thread:t", Topic: "t"}},
		{"thread/resume", `{"threadId":"","path":"/p"}`, router.Slot{Key: "thread-path:/p", Topic: "/p"}},
		{"thread/resume", `{}`, router.Slot{}},
		{"fs/watch", `{"watchId":"w"}`, router.Slot{Key: "fs-watch@7:w"}},
		{"plugin/process", `{"id":5}`, router.Slot{Key: "process@7:5"}},
		{"plugin/note", `{"id":"a","id":"b"}`, router.Slot{Key: "note:b", Topic: "b"}},
	} {
		assert.Equal(t, c.method+" "+c.params, table.FindRoute(c.method).Scope.SelectSlot(7, protocol.Raw(c.params)), c.expected)
	}
}

func TestGates_StartsWork(t *testing.T) {
	table := buildTable(t, control.Method{Name: "plugin/start", StartsWork: true}, control.Method{Name: "turn/start"})
	var actual []string
	for _, route := range table.ListRoutes() {
		if route.Gates.StartsWork {
			actual = append(actual, route.Method)
		}
	}
	assert.Equal(t, "methods", actual, []string{
		"plugin/start", "review/start", "thread/compact/start", "thread/fork", "thread/queue/start", "thread/realtime/start",
		"thread/shellCommand", "thread/start", "turn/start",
	})
}

func TestCheckExperimental_ValuesInPluginMethod(t *testing.T) {
	route := buildTable(t, control.Method{Name: "plugin/run"}).FindRoute("plugin/run")
	err := route.CheckExperimental(protocol.Raw(`{"approvalPolicy":{"granular":{}}}`))
	assert.Equal(t, "kind", err.Kind(), protocol.KindExperimental)
	assert.Equal(t, "error", route.CheckExperimental(protocol.Raw(`{"approvalPolicy":"never","type":"chatgptAuthTokens"}`)), nil)
}

func TestBuild_RemovedPluginRetainsItsMethods(t *testing.T) {
	manifest := control.Manifest{Methods: []control.Method{{Name: "plugin/run"}}}
	registrations := []router.Registration[string]{
		{Plugin: new("old"), Manifest: manifest, Location: "plugins.old", Removed: true},
		{Plugin: new("new"), Manifest: manifest, Location: "plugins.new"},
	}
	table, err := router.Build(registrations)
	assert.NoError(t, err)
	assert.Equal(t, "plugin", *table.FindRoute("plugin/run").Plugin, "old")

	registrations[0].Removed = false
	_, err = router.Build(registrations)
	assert.Contains(t, err.Error(), "plugin/run", "plugins.old", "plugins.new")
}
