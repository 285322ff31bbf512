"""The demo shop's HTML."""

from html import escape

from crawl_assets.tools.demo.catalog import Product

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; margin: 0; color: #1f2933; background: #f7f5f0 }
header { background: #1f3d36; padding: 1rem 2rem; display: flex; justify-content: space-between }
header a { color: #fff; font-weight: 600; text-decoration: none }
main, footer { max-width: 60rem; margin: 2rem auto; padding: 0 2rem }
a { color: #1f6f5c }
.cards { display: grid; grid-template-columns: repeat(auto-fill, minmax(12rem, 1fr)); gap: 1rem }
.card, .product { background: #fff; border-radius: 8px; padding: 1.25rem; box-shadow: 0 1px 3px #0002 }
.card h2 { font-size: 1.1rem; margin: 0 }
.category, .brand, .sku, footer { color: #616e7c }
.price, .amount { font-size: 1.25rem; font-weight: 600; margin: .5rem 0 }
.tag, .badge { display: inline-block; background: #e3efe9; border-radius: 1rem; padding: .15rem .7rem }
nav { margin-top: 1.5rem; display: flex; gap: 1rem }
"""


def render_list_page(products: list[Product], page_number: int, page_count: int) -> str:
    cards = "\n".join(
        f'<div class="card"><h2><a href="{product.path}">{escape(product.name)}</a></h2>\n'
        f'<div class="category">{product.category}</div><p class="price">${product.price:.2f}</p></div>'
        for product in products
    )
    previous_url = "/catalogue" if page_number == 2 else f"/catalogue?page={page_number - 1}"
    previous_link = f'<a class="previous" rel="prev" href="{previous_url}">Previous</a> ' if page_number > 1 else ""
    next_link = (
        f' <a class="next" rel="next" href="/catalogue?page={page_number + 1}">Next</a>'
        if page_number < page_count
        else ""
    )
    return _render_layout(
        f"Catalogue, page {page_number}",
        f'<h1>Catalogue</h1>\n<div class="cards">\n{cards}\n</div>\n'
        f"<nav>{previous_link}<span>Page {page_number} of {page_count}</span>{next_link}</nav>",
    )


def render_product_page(product: Product) -> str:
    tags = " ".join(f'<span class="tag">{tag}</span>' for tag in product.tags)
    return _render_layout(
        product.name,
        f"""<article class="product">
<h1>{escape(product.name)}</h1>
<p>By <span class="brand">{escape(product.brand)}</span> in <span class="category">{product.category}</span></p>
<p class="price">${product.price:.2f}</p>
<p class="description">The {escape(product.name)} is made in small batches and built to last.</p>
<p>{tags}</p>
<p class="sku" data-sku="{product.sku}">Item {product.sku}</p>
</article>""",
    )


def render_redesigned_product_page(product: Product) -> str:
    tags = "".join(f'<li class="badge">{tag}</li>' for tag in product.tags)
    return _render_layout(
        product.name,
        f"""<section class="product" data-sku="{product.sku}">
<nav><a href="/catalogue">Catalogue</a> <span class="category">{product.category}</span></nav>
<h1>{escape(product.name)}</h1>
<ul>{tags}</ul>
<p><strong class="amount">${product.price:.2f}</strong> <small>or 4 payments of ${product.price / 4:.2f}</small></p>
<dl><dt>Made by</dt><dd class="maker">{escape(product.brand)}</dd><dt>Delivery</dt><dd>$4.99</dd></dl>
</section>""",
    )


def render_not_found_page() -> str:
    return _render_layout("Not found", "<h1>Not found</h1>\n<p>There is no such page, or we no longer sell this.</p>")


def _render_layout(title: str, content: str) -> str:
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{escape(title)} | Demo Shop</title>
<style>{_STYLE}</style>
</head>
<body>
<header><a href="/catalogue">Demo Shop</a></header>
<main>
{content}
</main>
<footer>A made-up shop that comes with crawl-assets.</footer>
</body>
</html>
"""
