//go:build interop

package interop

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
)

const toyTemplate = "{% if tools %}<|im_start|>system\n<tools>\n" +
	"{% for t in tools %}{{ t | tojson }}\n{% endfor %}</tools><|im_end|>\n{% endif %}" +
	"{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content or '' }}" +
	"{% for c in m.tool_calls or [] %}<tool_call>\n" +
	`{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}` + "\n</tool_call>{% endfor %}" +
	"<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"

// embeddingSize also limits the number of tokens in a reply.
const embeddingSize = 32

// buildToyModel returns the GGUF file of a model in which each token depends only on the previous one, so that it
// responds to every request with reply (▁ is a space). It lets a real llama-server run without trained weights.
func buildToyModel(reply ...string) []byte {
	const unknown, control, byteToken, normal, endToken = 2, 3, 6, 1, 2
	tokens, kinds := []string{"<unk>", "<|im_start|>", "<|im_end|>"}, []int32{unknown, control, control}
	for b := range 256 {
		tokens, kinds = append(tokens, fmt.Sprintf("<0x%02X>", b)), append(kinds, byteToken)
	}
	first := len(tokens)
	tokens, kinds = append(tokens, reply...), append(kinds, slices.Repeat([]int32{normal}, len(reply))...)

	// A token's embedding encodes its position in reply (0 for other tokens); the output matrix selects the next position.
	embedding, output := make([]float32, len(tokens)*embeddingSize), make([]float32, len(tokens)*embeddingSize)
	for token := range tokens {
		embedding[token*embeddingSize+max(0, token-first+1)] = 1
	}
	for position := range reply {
		output[(first+position)*embeddingSize+position] = 20
	}
	output[endToken*embeddingSize+len(reply)] = 20

	tensors := map[string][]float32{"token_embd": embedding, "output": output}
	for _, name := range []string{"output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"} {
		tensors[name] = slices.Repeat([]float32{1}, embeddingSize)
	}
	for _, name := range []string{"attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"} {
		tensors["blk.0."+name] = make([]float32, embeddingSize*embeddingSize)
	}
	return encodeGGUF(tensors, map[string]any{
		"general.architecture": "llama", "llama.context_length": uint32(131072), "llama.embedding_length": uint32(embeddingSize),
		"llama.feed_forward_length": uint32(embeddingSize), "llama.block_count": uint32(1), "llama.attention.head_count": uint32(1),
		"llama.attention.layer_norm_rms_epsilon": float32(1e-5), "tokenizer.ggml.model": "llama", "tokenizer.ggml.tokens": tokens,
		"tokenizer.ggml.token_type": kinds, "tokenizer.ggml.scores": make([]float32, len(tokens)),
		"tokenizer.ggml.eos_token_id": uint32(endToken), "tokenizer.ggml.add_bos_token": false, "tokenizer.chat_template": toyTemplate,
	})
}

func encodeGGUF(tensors map[string][]float32, metadata map[string]any) []byte {
	const version, float32Tensor, alignment = uint32(3), uint32(0), 32
	var head, data ggufBuffer
	head.writeValues([]byte("GGUF"), version, uint64(len(tensors)), uint64(len(metadata)))
	for key, value := range metadata {
		head.writeValues(key)
		head.writeTypedValue(value)
	}
	for name, values := range tensors {
		shape := []uint64{embeddingSize}
		if len(values) > embeddingSize {
			shape = append(shape, uint64(len(values)/embeddingSize))
		}
		head.writeValues(name+".weight", uint32(len(shape)), shape, float32Tensor, uint64(data.Len()))
		data.writeValues(values)
	}
	head.writeValues(make([]byte, -head.Len()&(alignment-1)), data.Bytes())
	return head.Bytes()
}

type ggufBuffer struct{ bytes.Buffer }

func (b *ggufBuffer) writeValues(values ...any) {
	for _, value := range values {
		if text, ok := value.(string); ok {
			b.writeValues(uint64(len(text)), []byte(text))
		} else if err := binary.Write(b, binary.LittleEndian, value); err != nil {
			panic(err)
		}
	}
}

func (b *ggufBuffer) writeTypedValue(value any) {
	const u32, i32, f32, boolean, text, array uint32 = 4, 5, 6, 7, 8, 9
	switch value := value.(type) {
	case uint32:
		b.writeValues(u32, value)
	case float32:
		b.writeValues(f32, value)
	case bool:
		b.writeValues(boolean, value)
	case string:
		b.writeValues(text, value)
	case []int32:
		b.writeValues(array, i32, uint64(len(value)), value)
	case []float32:
		b.writeValues(array, f32, uint64(len(value)), value)
	case []string:
		b.writeValues(array, text, uint64(len(value)))
		for _, each := range value {
			b.writeValues(each)
		}
	}
}
