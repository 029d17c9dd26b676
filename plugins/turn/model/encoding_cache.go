package model

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"spindle/internal/panics"
	"spindle/plugins/turn/history"
	"spindle/sdk/protocol"
)

// EncodingCache holds the encoded items and tools of a conversation's last request. The zero value is ready to use.
type EncodingCache struct {
	mu      sync.Mutex
	target  Target
	input   []protocol.Raw
	encoded []EncodedItem // encoded[i] is the encoding of input[i]
	repairs repairList

	toolFormat       toolFormat
	tools            []Tool
	toolDeclarations []byte
}

// encodeTools returns the comma-separated declarations of tools. It encodes them only if they differ from the last call's.
func (c *EncodingCache) encodeTools(codec Codec, format toolFormat, tools []Tool) ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.toolFormat == format && slices.EqualFunc(c.tools, tools, Tool.equal) {
		return c.toolDeclarations, nil
	}
	var declarations []byte
	for _, function := range toFunctions(tools, format.dialect) {
		declaration, err := protocol.Marshal(codec.DeclareTool(function))
		if err != nil {
			return nil, fmt.Errorf("tool %s: %w", function.Name, err)
		}
		declarations = AppendElements(declarations, declaration)
	}
	c.toolFormat, c.tools, c.toolDeclarations = format, slices.Clone(tools), declarations
	return declarations, nil
}

// encodeItems returns the encoding of each input item. It reuses the prefix that input shares with the last call's.
func (c *EncodingCache) encodeItems(codec Codec, target Target, input []protocol.Raw) []EncodedItem {
	c.mu.Lock()
	defer c.mu.Unlock()
	prefixLength := 0
	// bytes.Equal takes constant time for slices that share memory, as those of one log do.
	for c.target == target && prefixLength < min(len(input), len(c.input)) && bytes.Equal(input[prefixLength], c.input[prefixLength]) {
		prefixLength++
	}
	c.target = target
	if prefixLength < len(c.input) { // copy, because a concurrent request may still read the old slices
		c.input = slices.Clone(c.input[:prefixLength])
		c.encoded = slices.Clone(c.encoded[:min(prefixLength, len(c.encoded))])
	}
	c.input = append(c.input, input[prefixLength:]...)
	for i := len(c.encoded); i < len(c.input); i++ {
		var encoded EncodedItem // an item that causes a panic is omitted, or it would fail every later request
		panics.Log(func() { encoded = c.encodeItem(codec, i) })
		c.encoded = append(c.encoded, encoded)
	}
	return c.encoded
}

func (c *EncodingCache) encodeItem(codec Codec, index int) EncodedItem {
	item := normalizeItem(c.input[index])
	switch {
	case item == nil, item.Type == history.TypeRepair:
		return EncodedItem{}
	case item.IsEncryptedSummary():
		return c.encodeSummary(codec, item, index)
	}
	item = c.repairs.applyToItem(item, index)
	if item == nil {
		return EncodedItem{}
	}
	encoded := codec.EncodeItem(item, c.target)
	encoded.hasImage = len(item.Content.Images())+len(item.Output.Images()) > 0
	encoded.hasFile = slices.ContainsFunc(item.Content, history.Part.IsFile) || slices.ContainsFunc(item.Output, history.Part.IsFile)
	return encoded
}

// encodeSummary encodes an encrypted summary, or a placeholder if the codec omits it or the provider has rejected it.
func (c *EncodingCache) encodeSummary(codec Codec, item *InputItem, index int) EncodedItem {
	encoded := codec.EncodeItem(item, c.target)
	if encoded.Kind != KindOmitted && !c.repairs.covers(omitItems, index) {
		encoded.isEncryptedSummary = true
		return encoded
	}
	const text = "[Earlier work in this conversation is missing here. Check the files, or ask the user, before you rely on it.]"
	placeholder := encodeTextMessage(codec, c.target, history.RoleUser, text)
	placeholder.isSummaryPlaceholder = true
	return placeholder
}

// setRepairs sets the repairs that later calls of encodeItems apply.
func (c *EncodingCache) setRepairs(repairs repairList) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !reflect.DeepEqual(c.repairs, repairs) {
		c.repairs, c.encoded = repairs, nil
	}
}
