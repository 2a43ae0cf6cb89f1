"""What an edit in one file proposes for another, and takes from it."""

import pytest

from midspan.core.completion import Trigger
from midspan.core.edits.page import Page
from midspan.core.edits.question import Edit
from midspan.core.edits.search import Author, edit_requests

LANGUAGES = {"py": "python", "ts": "typescript", "js": "javascript", "rs": "rust", "go": "go"}
DEFINITIONS = {
    "py": "def load(): pass",
    "ts": "export function load() {}",
    "rs": "pub fn load() {}",
    "go": "func load() {}",
}


def proposed(path, old, new, other_path, other_text):
    language = LANGUAGES[path.rpartition(".")[2]]
    other = Page(other_text.split("\n"), 0, language, other_path)
    own = Page([new, ""], 0, language, path, others_with=lambda name: [other])
    asked = edit_requests([Edit(old, (new,))], [own], Trigger.AUTOMATIC, 0.5, [Author.RULES])
    return [site.proposals[0].lines[0] for one in asked for site in one.request.next_edit.sites]


@pytest.mark.parametrize(
    ("path", "user", "text", "is_meant"),
    [
        ("shop/models.py", "blog/a.py", "from shop.models import load", True),
        ("shop/models.py", "blog/a.py", "from site.shop.models import load", True),
        ("shop/models.py", "blog/a.py", "from ..shop.models import load", True),
        ("shop/models.py", "shop/a.py", "from . import load", True),
        ("shop/models.py", "blog/a.py", "from shop import models\nmodels.load()", True),
        ("shop/models.py", "blog/a.py", "from blog import models\nmodels.load()", False),
        ("shop/models.py", "blog/a.py", "from blog.models import load", False),
        ("shop/models.py", "blog/a.py", "from django.db.models import load", False),
        ("shop/models.py", "blog/a.py", "from .models import load", False),
        ("shop/models.py", "blog/a.py", "from . import load", False),
        ("my-shop/utils.ts", "blog/a.ts", "import { load } from '../my-shop/utils.js';", True),
        ("shop/utils.ts", "blog/a.ts", "import { load } from '../shop/index';", True),
        ("shop/utils.ts", "blog/a.ts", "import { load } from '@/shop/utils';", True),
        ("apps/shop/src/b.ts", "blog/a.ts", "import { load } from '@acme/shop';", True),
        ("shop/utils.ts", "blog/a.ts", "import { load } from './utils';", False),
        ("shop/utils.ts", "blog/a.ts", "import { load } from './index';", False),
        ("shop/utils.ts", "blog/a.ts", "import { load } from 'lodash/utils';", False),
        ("src/utils.rs", "tests/a.rs", "use shop::utils::load;", True),
        ("src/cart/utils.rs", "src/a.rs", "use crate::cart::utils::load;", True),
        ("src/cart/utils.rs", "src/a.rs", "use crate::blog::utils::load;", False),
        ("cart/b.go", "a.go", 'import "x.org/shop/cart"\nvar _ = cart.load()', True),
        ("api/cart/b.go", "a.go", 'import "x.org/shop/db/cart"\nvar _ = cart.load()', False),
        ("errors/b.go", "a.go", 'import "errors"\nvar _ = errors.load()', False),
    ],
)
def test_a_rename_reaches_only_imports_that_may_lead_to_its_file(path, user, text, is_meant):
    old = DEFINITIONS[path.rpartition(".")[2]]
    found = proposed(path, old, old.replace("load", "read"), user, text)
    assert found == [text.split("\n")[-1].replace("load", "read")] * is_meant


@pytest.mark.parametrize(("log_in", "is_offered"), [("", True), ("ann:hunter22@", False)])
def test_an_import_that_holds_a_credential_stays_in_its_file(log_in, is_offered):
    line = f"const db = require('pg').connect('postgres://{log_in}db/shop');"
    found = proposed("a.js", "run();", "run(db);", "b.js", f"{line}\ndb.query();")
    assert found == [line] * is_offered
