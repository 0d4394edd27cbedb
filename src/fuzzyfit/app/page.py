"""One browser tab: its events, outputs, jobs and files. static/page.js is the other end."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from shiny import Session, reactive, render, ui
from starlette.requests import Request
from starlette.responses import FileResponse, Response

from fuzzyfit.app.jobs import Job, create_value
from fuzzyfit.app.rendering import render_macro
from fuzzyfit.app.workspace import Workspace
from fuzzyfit.errors import Message


class Page:
    def __init__(self, session: Session) -> None:
        self.workspace = Workspace()
        self._session = session
        self._handlers: dict[str, Callable[[Any], Any]] = {"cancel": self._cancel_jobs}
        self._jobs: list[Job[Any]] = []
        self._download: Job[Path] = self.create_job("Preparing the download")
        session.on_ended(self._close)
        reactive.effect(reactive.event(session.input.event)(self._dispatch_event))
        reactive.effect(self._send_download)

    def create_job(self, label: str) -> Job[Any]:
        job: Job[Any] = Job(label)
        self._jobs.append(job)
        return job

    def on_event(self, name: str, handler: Callable[[Any], Any]) -> None:
        """Call `handler` with the value of each event `name`. It creates no reactive dependency."""
        self._handlers[name] = handler

    def on_upload(self, input_id: str, handler: Callable[[Path], Any]) -> None:
        """Call `handler` with the path of each upload. Shiny admits only paths that it wrote."""

        @reactive.effect
        @reactive.event(self._session.input[input_id])
        def receive_upload() -> None:
            upload = self._session.input[input_id]()[0]
            path = self.workspace.create_path(upload["name"])
            handler(Path(upload["datapath"]).rename(path))

    def bind_output(self, output_id: str, render_html: Callable[[], str]) -> None:
        """Keep an element up to date. Equal HTML is not sent again, which preserves scrolling."""
        html = create_value("")

        @reactive.effect
        def update_html() -> None:
            new_html = self.workspace.remove_directories(str(render_html()))
            with reactive.isolate():
                if new_html != html():
                    html.set(new_html)

        @self._session.output(id=output_id, suspend_when_hidden=False)
        @render.ui
        def send_html() -> ui.HTML:
            return ui.HTML(html())

    def bind_status(self) -> None:
        """Show the progress of the running jobs. Call it after all jobs are created."""

        def render_status() -> str:
            running = [job for job in self._jobs if job.state().status == "running"]
            tasks = [(job.label, job.progress()) for job in running]
            return render_macro("page", "status", tasks=tasks)

        self.bind_output("status", render_status)

    async def show_tab(self, tab_id: str) -> None:
        await self._session.send_custom_message("show-tab", {"id": tab_id})

    def start_download(self, key: Any, file_name: str, write: Callable[[Path], Any]) -> None:
        """Call `write` in the background, and then let the browser save its file."""
        path = self.workspace.create_path(file_name)

        def write_file() -> Path:
            write(path)
            return path

        self._download.start(key, write_file)

    def get_download_messages(self, key: Any) -> tuple[Message | None, tuple[Message, ...]]:
        """Return the error and the warnings of the latest download, if it has this key."""
        state = self._download.get_state(key)
        return state.error, state.warnings

    async def _send_download(self) -> None:
        state = self._download.state()
        path = state.result
        if state.status != "done" or path is None:
            return

        def respond(request: Request) -> Response:
            return FileResponse(path, filename=path.name)

        url = self._session.dynamic_route(path.parent.name, respond)
        await self._session.send_custom_message("download", {"url": url})

    def _dispatch_event(self) -> None:
        event = self._session.input.event()
        self._handlers[event["name"]](event.get("value"))

    def _cancel_jobs(self, _: Any) -> None:
        for job in self._jobs:
            job.cancel()

    def _close(self) -> None:
        for job in self._jobs:
            job.abandon()
        self.workspace.remove()
