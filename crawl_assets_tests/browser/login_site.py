"""A site behind a CSRF-protected login, whose sessions expire after `pages_per_session` pages."""

import secrets
import threading
from http.cookies import SimpleCookie
from urllib.parse import parse_qs

from crawl_assets_tests.web_server import MockResponse, build_page, build_redirect

PASSWORD = "correct horse&battery"
FORM = """<title>Sign in</title><form action="/search"><input name=q></form>
<form method=post action="/session"><input type=hidden name=csrf value="{token}"><input name=user>
<input type=password name=pw><input type=checkbox name=remember><button name=go value=1>Go</button></form>"""
SETTINGS = """
login: {url: '%s/login', fields: {user: ann, pw: '${PASSWORD}'}}
records: {items: {match: /item/, fields: {name: p}}}
"""


class LoginSite:
    def __init__(self, anonymous_response, item_count=12, pages_per_session=5):
        self.anonymous_response, self.items, self.pages_per_session = (
            anonymous_response,
            set(range(item_count)),
            pages_per_session,
        )
        self.tokens, self.remaining_pages, self.posts = {}, {}, []
        self._lock = threading.Lock()

    def __call__(self, request):
        cookies = SimpleCookie(request.headers.get("Cookie", ""))
        run_context = cookies["sid"].value if "sid" in cookies else None
        with self._lock:
            if request.path.startswith("/login"):
                return self.build_form_response()
            if request.path == "/session":
                return self._log_in(run_context, parse_qs(request.body.decode()))
            if not self.remaining_pages.get(run_context):
                return self.anonymous_response(self)
            self.remaining_pages[run_context] -= 1
        if request.path == "/":
            return build_page("/logout", "/login", *(f"/item/{number}" for number in range(12)))
        number = int(request.path.rpartition("/")[2])
        return f"<h6 class=me>{run_context} {PASSWORD}</h6><p>item {number}" if number in self.items else 404

    def build_form_response(self):
        run_context = secrets.token_hex(16)
        self.tokens[run_context] = secrets.token_hex(16)
        return MockResponse(
            FORM.format(token=self.tokens[run_context]), headers={"Set-Cookie": f"sid={run_context}; HttpOnly"}
        )

    def _log_in(self, run_context, form):
        self.posts.append(form)
        if form != {"csrf": [self.tokens.get(run_context)], "go": ["1"], "user": ["ann"], "pw": [PASSWORD]}:
            return self.build_form_response()
        run_context = secrets.token_hex(16)
        self.remaining_pages[run_context] = self.pages_per_session
        return build_redirect("/", 303, **{"Set-Cookie": f"sid={run_context}; HttpOnly"})
