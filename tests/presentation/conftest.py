"""Database servers for the SQL tests. Each is started on loopback, in a folder of its own, and stopped at the end."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

STARTUP_TIMEOUT = 60  # A server has this many seconds to start.


@contextmanager
def server_sandbox(account):
    """Yield a temporary folder, a free port, and subprocess options. The servers refuse to run as root."""
    folder = tempfile.mkdtemp()
    as_user = {"user": account} if hasattr(os, "geteuid") and os.geteuid() == 0 else {}
    if as_user:
        shutil.chown(folder, account)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    try:
        yield folder, port, as_user | {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    finally:
        shutil.rmtree(folder)


@contextmanager
def serving(command, run_options, connect, connection_error):
    with subprocess.Popen(command, **run_options) as server:
        try:
            deadline = time.monotonic() + STARTUP_TIMEOUT
            while True:
                try:
                    connection = connect()
                    break
                except connection_error:
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise
                    time.sleep(0.1)
            with connection:
                yield connection
        finally:
            server.terminate()


@pytest.fixture(scope="session")
def postgres(program):
    import psycopg

    programs = Path(program("initdb", *Path("/usr/lib/postgresql").glob("*/bin"))).resolve().parent
    with server_sandbox("postgres") as (folder, port, run_options):
        setup = ["--pgdata=data", "--username=tester", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run([programs / "initdb", *setup], check=True, **run_options)
        command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", folder, "-F"]

        def connect():
            return psycopg.connect(host="127.0.0.1", port=port, user="tester", dbname="postgres", autocommit=True)

        with serving(command, run_options, connect, psycopg.OperationalError) as connection:
            yield connection


@pytest.fixture(scope="session")
def mariadb(program):
    import pymysql

    server = program("mariadbd", "/usr/sbin")
    with server_sandbox("mysql") as (folder, port, run_options):
        # Without its grant tables, the server needs no installation step.
        command = [server, "--no-defaults", f"--datadir={folder}", f"--socket={folder}/socket", "--skip-grant-tables"]
        command += ["--bind-address=127.0.0.1", f"--port={port}", "--innodb=OFF", "--default-storage-engine=MyISAM"]

        def connect():
            return pymysql.connect(host="127.0.0.1", port=port, user="tester")

        with serving(command, run_options, connect, pymysql.OperationalError) as connection:
            connection.query("CREATE DATABASE scoring CHARACTER SET utf8mb4")
            connection.select_db("scoring")
            yield connection
