"""An ordinary user with real sudo, whose account exists only in a private mount namespace."""

import os
import subprocess

from tests.lanes import toolchains
from tests.machine import OWNER

# sudo keeps the test's state folder and provider, which the commands of a guide do not name.
_AS_DEVELOPER = f"""mkdir -p $ETC/sudoers.d; cp -p /etc/passwd /etc/group /etc/shadow $ETC
echo "developer:x:{OWNER[0]}:{OWNER[1]}::$DEV_HOME:/bin/bash" >> $ETC/passwd
echo 'developer:x:{OWNER[1]}:' >> $ETC/group; echo 'developer:*:19000:0:99999:7:::' >> $ETC/shadow
echo 'developer ALL=(ALL) NOPASSWD: ALL' > $ETC/sudoers.d/developer
echo 'Defaults env_keep += "HARNESS_STATE ANTHROPIC_BASE_URL"' >> $ETC/sudoers.d/developer
for name in passwd group shadow sudoers.d; do mount --bind $ETC/$name /etc/$name; done
[ -z "$LOCAL_BIN" ] || mount --bind $LOCAL_BIN /usr/local/bin
export HOME=$DEV_HOME PATH=$DEV_HOME/.local/bin:/usr/local/bin:/usr/bin:/bin
exec setpriv --reuid developer --regid developer --init-groups bash -ec "cd; $COMMANDS"
"""


def ordinary_user(folder, **variables):
    """A function that runs commands as that user, in `folder`/home, which is closed to others.

    The commands get `variables`. A folder in LOCAL_BIN takes the place of /usr/local/bin.
    """
    toolchains.provision("sudo")
    home = folder / "home"
    home.mkdir(0o700)
    os.chown(home, *OWNER)
    variables |= {"ETC": folder / "etc", "DEV_HOME": home}

    def run(commands, status=0):
        env = {**os.environ, **{k: str(v) for k, v in variables.items()}, "COMMANDS": commands}
        command = ["unshare", "--mount", "--propagation", "private", "bash", "-ec", _AS_DEVELOPER]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=3600)
        assert done.returncode == status, done.stdout[-3000:] + done.stderr[-6000:]
        return done.stdout

    return run
