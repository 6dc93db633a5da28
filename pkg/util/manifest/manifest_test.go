package manifest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestParse(t *testing.T) {
	const a, b = "kind: Task\nmetadata: {name: a}\n", "kind: Task\nmetadata: {name: b}\n"
	const listJSON = `{"kind": "List", "items": [{"kind": "Task", "metadata": {"name": "a"}}, {"kind": "Task", "metadata": {"name": "b"}}]}`
	cases := map[string]string{
		"two documents":               a + "---\n" + b,
		"empty and foreign documents": "---\n# nothing\n---\n" + a + "--- # next\n- a list\n---\nname: value\n---\n" + b + "---\n",
		"saved on Windows":            "\ufeff" + strings.ReplaceAll("---\n"+a+"---\n"+b, "\n", "\r\n"),
		"a List in JSON":              listJSON,
		"JSON saved on Windows":       "\ufeff" + listJSON + "\r\n",
	}
	for name, text := range cases {
		t.Run(name, func(t *testing.T) {
			objects, err := Parse([]byte(text))
			var got []string
			for _, object := range objects {
				got = append(got, object.GetName())
			}
			if diff := cmp.Diff([]string{"a", "b"}, got); err != nil || diff != "" {
				t.Errorf("error %v, names (-want +got):\n%s", err, diff)
			}
		})
	}
	if _, err := Parse([]byte(a + "---\nkind: [")); !strings.Contains(fmt.Sprint(err), "document 2") {
		t.Errorf("the error %v does not name the document", err)
	}
}
