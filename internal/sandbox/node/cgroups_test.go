package node

import (
	"path"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
)

func TestChooseCgroups(t *testing.T) {
	const all = "cpuset cpu io memory pids\n"
	cases := map[string]struct {
		own string
		// handedDown is the cgroup.subtree_control of each v2 group.
		handedDown map[string]string
		want       []Cgroup
		wantErr    string
	}{
		"v1 goes below the process in each hierarchy": {
			own: "3:name=systemd:/user\n2:cpu,cpuacct:/\n1:memory:/jobs/a:b\n0::/user\n",
			want: []Cgroup{
				{Dir: "/sys/fs/cgroup/systemd/user", Controllers: "name=systemd"},
				{Dir: "/sys/fs/cgroup/cpu,cpuacct", Controllers: "cpu,cpuacct"},
				{Dir: "/sys/fs/cgroup/memory/jobs/a:b", Controllers: "memory"},
			},
		},
		"v2 goes below the nearest group that hands every controller down": {
			own:        "0::/ci/job/shell\n",
			handedDown: map[string]string{"": all, "/ci": all, "/ci/job": "cpuset memory pids\n", "/ci/job/shell": ""},
			want:       []Cgroup{{Dir: "/sys/fs/cgroup/ci"}},
		},
		"v2 says how to hand them down": {
			own: "0::/shell\n", handedDown: map[string]string{"": "memory pids\n"}, wantErr: "echo +cpu +cpuset +memory +pids",
		},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(tc.own)}}
			for dir, controllers := range tc.handedDown {
				root["sys/fs/cgroup"+dir+"/cgroup.controllers"] = &fstest.MapFile{Data: []byte(all)}
				root["sys/fs/cgroup"+dir+"/cgroup.subtree_control"] = &fstest.MapFile{Data: []byte(controllers)}
			}
			got, err := chooseCgroups(root)
			if (err != nil) != (tc.wantErr != "") || err != nil && !strings.Contains(err.Error(), tc.wantErr) {
				t.Fatalf("got the error %v, want %q", err, tc.wantErr)
			}
			for i := range got {
				got[i].Dir = path.Dir(got[i].Dir)
			}
			if diff := cmp.Diff(tc.want, got); diff != "" {
				t.Errorf("the parents differ (-want +got):\n%s", diff)
			}
		})
	}
}
