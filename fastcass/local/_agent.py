"""A small Java agent that calls Cassandra's management methods from inside its process.

`nodetool` calls the same methods over JMX, but that needs a port which the local server does not
open. The agent is compiled once for each user, and kept in the cache beside Cassandra's jars.

Its argument is a folder. It reads one operation from each line of the file `request` there, as
words that are separated by spaces. It then writes the file `reply`, which is empty on success and
otherwise holds the error.
"""

import hashlib
import os
import subprocess
import tempfile
import zipfile
from pathlib import Path

from platformdirs import user_cache_path

from fastcass.errors import LocalServerError
from fastcass.local._jars import cassandra_jars
from fastcass.local._java import find_java
from fastcass.local._versions import line_of

_SOURCE = """\
import java.lang.management.ManagementFactory;
import java.nio.file.*;
import java.util.*;
import javax.management.ObjectName;

public class AGENT {
    static final String STRING = "java.lang.String", STRINGS = "[Ljava.lang.String;";

    public static void agentmain(String folder) throws Exception {
        String reply = "";
        try {
            for (String line : Files.readAllLines(Paths.get(folder, "request")))
                run(line.split(" "));
        } catch (Throwable error) {
            while (error.getCause() != null)
                error = error.getCause();
            reply = error.toString();
        }
        Files.write(Paths.get(folder, "reply"), reply.getBytes("UTF-8"));
    }

    static void run(String[] words) throws Exception {
        String[] tables = Arrays.copyOfRange(words, 2, words.length);
        if (words[0].equals("flush"))
            call("forceKeyspaceFlush", new Object[] {words[1], tables}, STRING, STRINGS);
        else if (words[0].equals("compact"))
            call("forceKeyspaceCompaction", new Object[] {false, words[1], tables},
                 "boolean", STRING, STRINGS);
        else
            call("takeSnapshot", new Object[] {words[1], new HashMap<String, String>(), tables},
                 STRING, "java.util.Map", STRINGS);
    }

    static void call(String method, Object[] arguments, String... types) throws Exception {
        ObjectName service = new ObjectName("org.apache.cassandra.db:type=StorageService");
        ManagementFactory.getPlatformMBeanServer().invoke(service, method, arguments, types);
    }
}
"""
# A JVM loads a class once. With a new name, a changed agent also reaches servers that already run.
_CLASS = f"FastcassAgent_{hashlib.sha256(_SOURCE.encode()).hexdigest()[:12]}"

_ECLIPSE_COMPILER = "org.eclipse.jdt.internal.compiler.batch.Main"
_JDK_COMPILER = "com.sun.tools.javac.Main"


def agent_jar(release: str) -> Path:
    """Return the agent for a Cassandra release, and compile it if the cache lacks it."""
    jar = user_cache_path("fastcass") / f"agent-{release}" / f"{_CLASS}.jar"
    if not jar.exists():
        jar.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=jar.parent) as scratch:
            _build(release, Path(scratch)).replace(jar)
    return jar


def _build(release: str, scratch: Path) -> Path:
    source = scratch / f"{_CLASS}.java"
    source.write_text(_SOURCE.replace("AGENT", _CLASS))
    line = line_of(release)
    java = find_java(line)
    class_path = os.pathsep.join(map(str, cassandra_jars(release)))
    # Cassandra's jars include Eclipse's compiler, but the one in 4.1 works only on Java 8.
    main = _JDK_COMPILER if line.name == "4.1" and java.version > 8 else _ECLIPSE_COMPILER
    compiler = [str(java.executable), "-classpath", class_path, main]
    options = ["-source", "8", "-target", "8", "-proc:none", "-classpath", str(scratch)]
    compiled = subprocess.run(
        [*compiler, *options, str(source)], capture_output=True, errors="replace", check=False
    )
    if compiled.returncode:
        raise LocalServerError(
            f"Could not compile the agent that takes snapshots with {java.executable}: "
            f"{compiled.stderr.strip()}\nPoint FASTCASS_JAVA_HOME at a full JDK."
        )
    jar = scratch / "agent.jar"
    with zipfile.ZipFile(jar, "w") as archive:
        archive.writestr("META-INF/MANIFEST.MF", f"Manifest-Version: 1.0\nAgent-Class: {_CLASS}\n")
        archive.write(source.with_suffix(".class"), f"{_CLASS}.class")
    return jar
