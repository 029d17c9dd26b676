package tool

import (
	"context"
	"encoding/json/jsontext"
	"fmt"
	"strings"
	"sync"

	"spindle/plugins/turn/model"
	"spindle/sdk/protocol"
)

// Builtin defines a built-in tool. Declare it as a package variable; its definition is parsed on first use.
type Builtin struct {
	Name string

	// Definition is the content of NAME.md: the description, a line of three dashes, and the JSON Schema of the arguments.
	Definition string
	Options

	parseOnce sync.Once
	spec      Spec
}

// parameterSchema is the JSON Schema of a built-in tool's arguments.
type parameterSchema struct {
	Type       string   `json:"type"`
	Required   []string `json:"required,omitzero"`
	Properties struct {
		EnvironmentID *propertySchema `json:"environment_id,omitzero"`
		Others        jsontext.Value  `json:",embed"`
	} `json:"properties"`
	Others jsontext.Value `json:",embed"`
}

type propertySchema struct {
	Type        string `json:"type"`
	Description string `json:"description"`
}

// Spec returns the parsed definition.
func (b *Builtin) Spec() *Spec {
	b.parseOnce.Do(b.parseDefinition)
	return &b.spec
}

func (b *Builtin) parseDefinition() {
	description, schemaText, _ := strings.Cut(b.Definition, "\n---\n")
	var schema parameterSchema
	if err := protocol.Unmarshal([]byte(schemaText), &schema); err != nil {
		panic(fmt.Sprintf("the schema of the built-in tool %s is invalid: %v", b.Name, err))
	}
	b.spec = Spec{
		Tool:           model.Tool{Name: b.Name, Description: description, Parameters: protocol.MustMarshal(schema)},
		Options:        b.Options,
		requiredFields: schema.Required,
	}
	if b.UsesEnvironment {
		schema.Properties.EnvironmentID = &propertySchema{Type: "string", Description: "Default: the first environment."}
		b.spec.multiEnvironmentParameters = protocol.MustMarshal(schema)
	}
}

// Bind returns the tool that decodes a call's arguments into A and passes them to run.
func (b *Builtin) Bind[A any](run func(ctx context.Context, call *Call, args A) (Result, error)) Tool {
	return New(b.Spec(), func(ctx context.Context, call *Call) (Result, error) {
		args, err := call.DecodeArguments[A]()
		if err != nil {
			return nil, err
		}
		return run(ctx, call, args)
	})
}
