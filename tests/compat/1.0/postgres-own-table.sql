CREATE TABLE public.goods (
    code character varying(128) NOT NULL,
    units bigint,
    revision bigint DEFAULT 0 NOT NULL,
    title character varying(40) DEFAULT 'untitled'::character varying
);
CREATE TABLE public.stockcas_adjustments (
    kind character varying(16) NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    content text NOT NULL
);
CREATE TABLE public.stockcas_movements (
    id bigint NOT NULL,
    sku text NOT NULL COLLATE pg_catalog."C",
    kind character varying(16) NOT NULL,
    order_id text COLLATE pg_catalog."C",
    adjustment_id text COLLATE pg_catalog."C",
    delta bigint NOT NULL,
    balance bigint,
    created_at bigint NOT NULL
);
ALTER TABLE public.stockcas_movements ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.stockcas_movements_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.stockcas_orders (
    id text NOT NULL COLLATE pg_catalog."C",
    state character varying(16) NOT NULL,
    buyer text COLLATE pg_catalog."C",
    created_at bigint NOT NULL,
    expires_at bigint
);
CREATE TABLE public.stockcas_rules (
    sku text NOT NULL COLLATE pg_catalog."C",
    per_buyer bigint,
    opens bigint,
    closes bigint
);
CREATE TABLE public.stockcas_schema (
    version bigint NOT NULL
);
INSERT INTO public.goods VALUES ('OVER', 5, 0, 'untitled');
INSERT INTO public.goods VALUES ('SOON', 5, 0, 'untitled');
INSERT INTO public.goods VALUES ('UNTOUCHED', 9007199254740993, 0, 'untitled');
INSERT INTO public.goods VALUES ('CABLE', 65, 7, 'untitled');
INSERT INTO public.goods VALUES ('PHONE', 101, 8, 'untitled');
INSERT INTO public.goods VALUES ('LIMITED', 8, 1, 'untitled');
INSERT INTO public.goods VALUES ('007', 8, 1, 'untitled');
INSERT INTO public.goods VALUES ('O''Brien "5\8" 100%', 8, 1, 'untitled');
INSERT INTO public.goods VALUES ('phone', 8, 1, 'untitled');
INSERT INTO public.goods VALUES ('~tilde', 8, 1, 'untitled');
INSERT INTO public.goods VALUES ('éééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééé', 8, 1, 'untitled');
INSERT INTO public.goods VALUES ('茶 壶', 8, 1, 'untitled');
INSERT INTO public.goods VALUES ('RESEEDED', 8, 2, 'untitled');
INSERT INTO public.goods VALUES ('LAST', 0, 1, 'untitled');
INSERT INTO public.stockcas_adjustments VALUES ('refund', 'return-1', 'part-refunded
PHONE	2');
INSERT INTO public.stockcas_adjustments VALUES ('restock', 'delivery-1', '
CABLE	20
PHONE	10');
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (1, 'CABLE', 'sell', 'sold', NULL, -3, 47, 1798273911184);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (2, 'PHONE', 'sell', 'sold', NULL, -2, 98, 1798273911184);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (3, 'PHONE', 'hold', 'confirmed', NULL, -1, 97, 1798273911250);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (4, 'PHONE', 'confirm', 'confirmed', NULL, 0, 97, 1798273911323);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (5, 'PHONE', 'hold', 'held', NULL, -3, 94, 1798273911396);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (6, 'CABLE', 'hold', 'cancelled', NULL, -4, 43, 1798273911604);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (7, 'CABLE', 'cancel', 'cancelled', NULL, 4, 47, 1798273911683);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (8, 'CABLE', 'hold', 'expired', NULL, -5, 42, 1798273911763);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (9, 'CABLE', 'expire', 'expired', NULL, 5, 47, 1798273912949);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (10, 'PHONE', 'sell', 'refunded', NULL, -4, 90, 1798273913023);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (11, 'PHONE', 'refund', 'refunded', NULL, 4, 94, 1798273913093);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (12, 'CABLE', 'sell', 'part-refunded', NULL, -2, 45, 1798273913166);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (13, 'PHONE', 'sell', 'part-refunded', NULL, -5, 89, 1798273913166);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (14, 'PHONE', 'refund', 'part-refunded', 'return-1', 2, 91, 1798273913236);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (15, 'CABLE', 'restock', NULL, 'delivery-1', 20, 65, 1798273913382);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (16, 'PHONE', 'restock', NULL, 'delivery-1', 10, 101, 1798273913382);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (17, 'LIMITED', 'sell', 'at-limit', NULL, -2, 8, 1798273913710);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (18, '007', 'sell', '订单 1', NULL, -1, 8, 1798273913801);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (19, 'O''Brien "5\8" 100%', 'sell', '订单 1', NULL, -1, 8, 1798273913801);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (20, 'phone', 'sell', '订单 1', NULL, -1, 8, 1798273913801);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (21, '~tilde', 'sell', '订单 1', NULL, -1, 8, 1798273913801);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (22, 'éééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééé', 'sell', '订单 1', NULL, -1, 8, 1798273913801);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (23, '茶 壶', 'sell', '订单 1', NULL, -1, 8, 1798273913801);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (24, 'RESEEDED', 'sell', 'before-reseed', NULL, -1, 2, 1798273914396);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (25, 'RESEEDED', 'seed', NULL, NULL, 6, 8, 1798273914458);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (26, 'LAST', 'hold', 'overdue', NULL, -1, 0, 1798273914583);
INSERT INTO public.stockcas_orders VALUES ('sold', 'sold', 'ann', 1798273911184, NULL);
INSERT INTO public.stockcas_orders VALUES ('confirmed', 'sold', NULL, 1798273911250, NULL);
INSERT INTO public.stockcas_orders VALUES ('held', 'held', 'bob', 1798273911396, 1798360311469);
INSERT INTO public.stockcas_orders VALUES ('cancelled', 'cancelled', NULL, 1798273911604, NULL);
INSERT INTO public.stockcas_orders VALUES ('expired', 'expired', NULL, 1798273911763, NULL);
INSERT INTO public.stockcas_orders VALUES ('refunded', 'refunded', NULL, 1798273913023, NULL);
INSERT INTO public.stockcas_orders VALUES ('part-refunded', 'sold', NULL, 1798273913166, NULL);
INSERT INTO public.stockcas_orders VALUES ('tombstone', 'cancelled', NULL, 1798273913308, NULL);
INSERT INTO public.stockcas_orders VALUES ('at-limit', 'sold', 'ann', 1798273913710, NULL);
INSERT INTO public.stockcas_orders VALUES ('订单 1', 'sold', 'Zoë', 1798273913801, NULL);
INSERT INTO public.stockcas_orders VALUES ('before-reseed', 'sold', NULL, 1798273914396, NULL);
INSERT INTO public.stockcas_orders VALUES ('overdue', 'held', NULL, 1798273914583, 1798273915583);
INSERT INTO public.stockcas_rules VALUES ('LIMITED', 2, 1577836800000, 7226582400000);
INSERT INTO public.stockcas_rules VALUES ('SOON', NULL, 7226582400000, NULL);
INSERT INTO public.stockcas_rules VALUES ('OVER', NULL, NULL, 1577836800000);
INSERT INTO public.stockcas_schema VALUES (1);
SELECT pg_catalog.setval('public.stockcas_movements_id_seq', 26, true);
ALTER TABLE ONLY public.goods
    ADD CONSTRAINT goods_pkey PRIMARY KEY (code);
ALTER TABLE ONLY public.stockcas_adjustments
    ADD CONSTRAINT stockcas_adjustments_pkey PRIMARY KEY (kind, id);
ALTER TABLE ONLY public.stockcas_movements
    ADD CONSTRAINT stockcas_movements_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.stockcas_orders
    ADD CONSTRAINT stockcas_orders_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.stockcas_rules
    ADD CONSTRAINT stockcas_rules_pkey PRIMARY KEY (sku);
ALTER TABLE ONLY public.stockcas_schema
    ADD CONSTRAINT stockcas_schema_pkey PRIMARY KEY (version);
CREATE INDEX stockcas_movements_order ON public.stockcas_movements USING btree (order_id, sku);
CREATE INDEX stockcas_movements_sku ON public.stockcas_movements USING btree (sku, id);
CREATE INDEX stockcas_orders_buyer ON public.stockcas_orders USING btree (buyer, created_at) WHERE (buyer IS NOT NULL);
CREATE INDEX stockcas_orders_expiry ON public.stockcas_orders USING btree (expires_at) WHERE (expires_at IS NOT NULL);
