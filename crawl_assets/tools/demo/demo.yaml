# The bundled demo shop. `crawl demo` and `crawl ui` serve it on this address.
urls:
  - http://127.0.0.1:18642/catalogue
  - http://127.0.0.1:18642/api/offers
delay: 0                      # the shop is ours; on other sites keep the default
recrawl: {min: 5m, max: 1h}

records:
  products:                   # one row per product page
    match: '/product/'
    key: sku
    fields:
      sku: {css: '[data-sku]', attr: data-sku}
      name: {css: h1, required: true}
      brand: .brand
      category: .category
      price: {css: .price, type: number}
      tags: {css: .tag, many: true}

  offers:                     # one row per item of a JSON API
    match: '/api/offers'
    each: {json: items}
    key: id
    fields:
      id: {json: id, type: integer}
      sku: {json: sku}
      price: {json: price, type: number}
      stock: {json: stock, type: integer}
