package protocol_test

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
)

func TestTakeParams_PropertyMatchesDecodeParams(t *testing.T) {
	type params struct {
		Text  string                    `json:"text" check:"required"`
		Maybe *string                   `json:"maybe"`
		Path  string                    `json:"path" check:"absolute"`
		Mode  *protocol.SandboxMode     `json:"mode"`
		Tier  protocol.Optional[string] `json:"tier"`
	}
	method := protocol.Method[params, protocol.Empty]{}
	longText := strings.Repeat("aé", 20_000)
	names := []string{"text", "text", `\u0074ext`, "maybe", "maybe", "path", "mode", "tier", "other"}
	values := []string{
		`"/` + longText + `"`, `"` + longText + `"`, `"` + longText + `\n"`, `"` + longText + "\xff\"",
		`["` + longText + `"]`, `"/"`, `null`,
	}
	random := rand.New(rand.NewPCG(1, 1))
	for range 1000 {
		var members []string
		for range 1 + random.IntN(3) {
			members = append(members, fmt.Sprintf(`"%s": %s`, names[random.IntN(len(names))], values[random.IntN(len(values))]))
		}
		object := "{" + strings.Join(members, ", ") + "}"
		expected, expectedErr := method.DecodeParams(protocol.Raw(object))
		actual, err := method.TakeParams(protocol.Raw(object))
		if fmt.Sprint(err) != fmt.Sprint(expectedErr) || err == nil && !cmp.Equal(actual, expected) {
			t.Fatalf("%s: results differ; errors: %.100v and %.100v", strings.ReplaceAll(object, longText, "…"), err, expectedErr)
		}
	}
}

func BenchmarkTakeParams_LongString(b *testing.B) {
	params := protocol.MustMarshal(protocol.FsWriteFileParams{Path: "/file", DataBase64: strings.Repeat("QUJD", 1<<20)})
	for name, decode := range map[string]func(protocol.Raw) (protocol.FsWriteFileParams, error){
		"TakeParams": protocol.FsWriteFile.TakeParams, "DecodeParams": protocol.FsWriteFile.DecodeParams,
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, err := decode(params)
				assert.NoError(b, err)
			}
		})
	}
}

type plainText struct {
	Text string `json:"text"`
}

type upperCaseUnmarshaler plainText

func (s *upperCaseUnmarshaler) UnmarshalJSON(data []byte) error {
	s.Text = strings.ToUpper(string(data))
	return nil
}

type upperCaseUnmarshalerFrom plainText

func (s *upperCaseUnmarshalerFrom) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	err := json.UnmarshalDecode(decoder, (*plainText)(s))
	s.Text = strings.ToUpper(s.Text)
	return err
}

func TestTakeParams_CustomDecoding(t *testing.T) {
	type unexported struct{ Other, text string }
	type ignored struct {
		Other string
		Text  string `json:"-"`
	}
	type anyCase struct {
		Text string `json:"text,case:ignore"`
	}
	type quotedName struct {
		Text *string `json:"'text'"`
	}
	type embeds struct{ plainText }
	type shadows struct {
		plainText
		Outer string `json:"text"`
	}
	type embedsUnmarshaler struct {
		upperCaseUnmarshalerFrom
		Outer string `json:"text"`
	}
	assertTakeMatchesDecode(t, unexported{text: ""}, `{"text":@}`)
	assertTakeMatchesDecode(t, ignored{}, `{"-":@,"Text":@}`)
	assertTakeMatchesDecode(t, anyCase{}, `{"text":@,"TEXT":"last"}`)
	assertTakeMatchesDecode(t, quotedName{}, `{"'text'":@}`)
	assertTakeMatchesDecode(t, embeds{}, `{"text":@}`)
	assertTakeMatchesDecode(t, shadows{}, `{"text":@}`)
	assertTakeMatchesDecode(t, upperCaseUnmarshaler{}, `{"text":@}`)
	assertTakeMatchesDecode(t, upperCaseUnmarshalerFrom{}, `{"text":@}`)
	assertTakeMatchesDecode(t, embedsUnmarshaler{}, `{"text":@}`)
	assertTakeMatchesDecode(t, protocol.Optional[plainText]{}, `{"text":@}`)
	assertTakeMatchesDecode(t, &plainText{}, `{"text":@}`)
}

// assertTakeMatchesDecode replaces each @ in object with a long string, and compares TakeParams with DecodeParams.
func assertTakeMatchesDecode[P any](t *testing.T, _ P, object string) {
	t.Run(reflect.TypeFor[P]().String(), func(t *testing.T) {
		object = strings.ReplaceAll(object, "@", `"`+strings.Repeat("a", 40_000)+`"`)
		method := protocol.Method[P, protocol.Empty]{}
		expected, expectedErr := method.DecodeParams(protocol.Raw(object))
		actual, err := method.TakeParams(protocol.Raw(object))
		if (err == nil) != (expectedErr == nil) || !reflect.DeepEqual(actual, expected) {
			t.Errorf("TakeParams = %.20v, %v; DecodeParams = %.20v, %v", actual, err, expected, expectedErr)
		}
	})
}
