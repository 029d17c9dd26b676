package main

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"spindle/sdk/protocol"
	"spindle/sdk/protocol/schema"
)

func newSchemaCommand() *cobra.Command {
	var outputDir string
	var experimental bool
	cmd := &cobra.Command{
		Use:   "generate-json-schema --out DIR",
		Short: "Write the protocol as JSON Schema",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if outputDir == "" {
				return usageError{errors.New("--out DIR is required")}
			}
			return writeSchemas(outputDir, experimental)
		},
	}
	cmd.Flags().StringVarP(&outputDir, "out", "o", "", "the output `directory`")
	cmd.Flags().BoolVar(&experimental, "experimental", false, "include experimental methods, fields and notifications")
	return cmd
}

// writeSchemas writes one file per message kind, one per method's params and response, and one bundle with all definitions.
func writeSchemas(dir string, experimental bool) error {
	allDefinitions, err := schema.Load()
	if err != nil {
		return err
	}
	files := map[string]string{}
	for _, name := range []string{"ClientRequest", "ClientNotification", "ServerRequest", "ServerNotification", "JSONRPCMessage"} {
		files[name] = name
	}
	allDefinitions["ClientRequest"] = buildClientRequests(allDefinitions, experimental, files)
	for _, request := range allDefinitions["ServerRequest"].OneOf {
		params := request.Properties["params"].RefName()
		response := params[:len(params)-len("Params")] + "Response"
		files[params], files[response] = params, response
	}
	notifications := allDefinitions["ServerNotification"]
	notifications.OneOf = slices.DeleteFunc(notifications.OneOf, func(n *schema.Node) bool {
		return !experimental && slices.Contains(protocol.ExperimentalNotifications, n.Properties["method"].Names()[0])
	})
	for _, notification := range notifications.OneOf {
		name := notification.Properties["params"].RefName()
		files[name] = "v2/" + name
	}

	bundle := schema.Definitions{}
	for name, file := range files {
		referenced := schema.Definitions{}
		collectReferences(allDefinitions, allDefinitions[name], referenced)
		if err := writeSchema(filepath.Join(dir, file+".json"), name, allDefinitions[name], referenced); err != nil {
			return err
		}
		maps.Copy(bundle, referenced)
		bundle[name] = allDefinitions[name]
	}
	return writeSchema(filepath.Join(dir, "codex_app_server_protocol.schemas.json"), "Protocol", &schema.Node{}, bundle)
}

// buildClientRequests builds the ClientRequest union from the method table, and adds its types to files.
func buildClientRequests(allDefinitions schema.Definitions, experimental bool, files map[string]string) *schema.Node {
	requests := &schema.Node{}
	for _, row := range protocol.Table {
		if !experimental {
			if row.Experimental {
				continue
			}
			for _, field := range row.ExperimentalFields {
				delete(allDefinitions[row.Params].Properties, field)
			}
		}
		request := &schema.Node{Type: []string{"object"}, Required: []string{"id", "method", "params"}, Properties: map[string]*schema.Node{
			"id":     {Ref: "#/definitions/RequestId"},
			"method": {Type: []string{"string"}, Enum: []jsontext.Value{jsontext.Value(strconv.Quote(row.Name))}},
			"params": {Ref: "#/definitions/" + row.Params},
		}}
		if row.ParamsOptional {
			request.Required = request.Required[:2]
			request.Properties["params"] = &schema.Node{AnyOf: []*schema.Node{request.Properties["params"], {Type: []string{"null"}}}}
		}
		requests.OneOf = append(requests.OneOf, request)
		files[row.Params], files[row.Response] = "v2/"+row.Params, "v2/"+row.Response
	}
	return requests
}

// collectReferences adds to used the definitions that node references, directly or indirectly.
func collectReferences(allDefinitions schema.Definitions, node *schema.Node, referenced schema.Definitions) {
	if node == nil {
		return
	}
	if name := node.RefName(); node.Ref != "" && referenced[name] == nil {
		referenced[name] = allDefinitions[name]
		collectReferences(allDefinitions, allDefinitions[name], referenced)
	}
	children := slices.Concat(node.Branches(), node.AllOf, slices.Collect(maps.Values(node.Properties)))
	for _, inner := range append(children, node.Items, node.Additional) {
		collectReferences(allDefinitions, inner, referenced)
	}
}

func writeSchema(path, title string, root *schema.Node, definitions schema.Definitions) error {
	type Root schema.Node
	data, err := json.Marshal(struct {
		Schema string `json:"$schema"`
		Title  string `json:"title"`
		*Root
		Definitions schema.Definitions `json:"definitions,omitempty"`
	}{"http://json-schema.org/draft-07/schema#", title, (*Root)(root), definitions}, json.Deterministic(true), jsontext.WithIndent("  "))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, append(data, '\n'), 0o644)
}
